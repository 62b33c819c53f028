"""A Llama with seeded weights, of plain operators, spelled as optimum exports `text-generation-with-past`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto

from texelrt.models.builder import GraphBuilder, Weights

_END = np.iinfo(np.int64).max
_SWAP = [0, 2, 1, 3]  # heads with positions


@dataclass(frozen=True)
class Llama:
    """The default sizes are SmolLM2-135M's. The outputs are the logits and then the cache."""

    layers: int = 30
    heads: int = 9
    cached_heads: int = 3
    head_size: int = 64
    inner: int = 1536
    vocabulary: int = 49152

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    @property
    def past_names(self) -> list[str]:
        return [f"past_key_values.{layer}.{part}" for layer in range(self.layers) for part in ("key", "value")]

    @property
    def present_names(self) -> list[str]:
        return [name.replace("past_key_values", "present") for name in self.past_names]

    def cache(self, length: int = 0, batch: int = 1) -> list[NDArray[np.float32]]:
        """Seeded keys and values, as if of `length` earlier tokens."""
        shape = (2 * self.layers, batch, self.cached_heads, length, self.head_size)
        return list(np.random.default_rng(length).standard_normal(shape, np.float32))

    def token_feeds(self, tokens: ArrayLike, past: int) -> dict[str, NDArray[Any]]:
        """Every feed but the cache, for [batch, length] tokens that follow `past` others."""
        ids = np.array(tokens, np.int64)
        batch, length = ids.shape
        return {
            "input_ids": ids,
            "attention_mask": np.ones((batch, past + length), np.int64),
            "position_ids": np.tile(np.arange(past, past + length, dtype=np.int64), (batch, 1)),
        }

    def feeds(self, tokens: ArrayLike, cache: Sequence[Any]) -> dict[str, Any]:
        return self.token_feeds(tokens, cache[0].shape[2]) | dict(zip(self.past_names, cache, strict=True))

    def weights(self) -> Weights:
        """Matrices are [inputs, outputs], and keep the scale of their input."""
        rng, width, cached = np.random.default_rng(0), self.width, self.cached_heads * self.head_size

        def uniform(shape: tuple[int, ...], middle: float, deviation: float) -> NDArray[np.float32]:
            values = rng.random(shape, np.float32)
            values *= deviation * 12**0.5
            values += middle - deviation * 3**0.5
            return values

        matrices = {"query": (width, width), "key": (width, cached), "value": (width, cached), "out": (width, width)}
        matrices |= {"gate": (width, self.inner), "up": (width, self.inner), "down": (self.inner, width)}
        weights = {"embedding": uniform((self.vocabulary, width), 0, width**-0.5), "norm": uniform((width,), 1, 0.1)}
        for layer in range(self.layers):
            weights |= {f"{layer}.{name}": uniform(shape, 0, shape[0] ** -0.5) for name, shape in matrices.items()}
            weights |= {f"{layer}.{name}": uniform((width,), 1, 0.1) for name in ("attention_norm", "mlp_norm")}
        return weights

    def graph(self, weights: Weights | None = None) -> onnx.ModelProto:
        return _LlamaBuilder(self, weights or self.weights()).model()


class _LlamaBuilder(GraphBuilder):
    def __init__(self, llama: Llama, weights: Weights) -> None:
        super().__init__("llama")
        self._llama = llama
        for name, value in weights.items():
            self.constant(name, value)
        self._whole = [self.constant(f"number_{number}", np.array(number, np.int64)) for number in range(4)]

    def model(self) -> onnx.ModelProto:
        llama, node = self._llama, self.node
        ids = self.input("input_ids", ["batch", "length"], TensorProto.INT64)
        flags = self.input("attention_mask", ["batch", "total"], TensorProto.INT64)
        positions = self.input("position_ids", ["batch", "length"], TensorProto.INT64)
        for name in llama.past_names:
            self.input(name, ["batch", llama.cached_heads, "past", llama.head_size])
        x = node("Gather", "embedding", ids)
        mask, turns = self._mask(x, flags), self._turns(positions)
        for layer in range(llama.layers):
            x = node("Add", x, self._attention(self._norm(x, f"{layer}.attention_norm"), layer, mask, turns))
            x = node("Add", x, self._mlp(self._norm(x, f"{layer}.mlp_norm"), layer))
        node("MatMul", self._norm(x, "norm"), node("Transpose", "embedding"))
        model = self.finish("logits", ["batch", "length", llama.vocabulary])
        model.graph.output.insert(0, model.graph.output.pop())
        return model

    def _size(self, x: str, axis: int) -> str:
        return self.node("Gather", self.node("Shape", x), self._whole[axis])

    def _shape(self, *sizes: str | int) -> str:
        parts = [self.node("Unsqueeze", size, [0]) if isinstance(size, str) else [size] for size in sizes]
        return self.node("Concat", *parts, axis=0)

    def _expand(self, x: str, *sizes: str | int) -> str:
        """PyTorch's `expand`, in which -1 keeps a size."""
        node, shape = self.node, self._shape(*sizes)
        ones = node("ConstantOfShape", node("Shape", shape), value=onnx.numpy_helper.from_array(np.ones(1, np.int64)))
        return node("Expand", x, node("Where", node("Equal", shape, node("Mul", ones, [-1])), ones, shape))

    def _mask(self, x: str, flags: str) -> str:
        """[batch, 1, length, total]: whether the key is a token, and no later than the query."""
        node, (zero, one, *_) = self.node, self._whole
        batch, length, past = self._size(x, 0), self._size(x, 1), self._size(self._llama.past_names[0], 2)
        total = node("Add", past, length)
        sequence = node("Unsqueeze", node("Range", zero, batch, one), [1, 2, 3])
        query = node("Unsqueeze", node("Range", past, total, one), [0, 1, 3])
        key = node("Unsqueeze", node("Range", zero, total, one), [0, 1, 2])
        flags = node("Cast", flags, to=TensorProto.BOOL)
        places = node("Add", key, node("Mul", sequence, self._size(flags, 1)))
        picked = node("Reshape", node("Gather", node("Flatten", flags, axis=2), places), [-1])
        is_token = node("Reshape", picked, node("Shape", places))
        return self._expand(node("And", node("LessOrEqual", key, query), is_token), batch, -1, length, total)

    def _turns(self, positions: str) -> list[str]:
        """The cosines and sines of the rotary angles, as [batch, length, head size]."""
        node, size = self.node, self._llama.head_size
        rates = self.constant("rates", (100_000 ** -(np.arange(0, size, 2) / size)).astype(np.float32)[None, :, None])
        steps = node("Cast", node("Unsqueeze", positions, [1]), to=TensorProto.FLOAT)
        angles = node("MatMul", self._expand(rates, self._size(positions, 0), -1, 1), steps)
        angles = node("Transpose", angles, perm=[0, 2, 1])
        both_halves = node("Concat", angles, angles, axis=-1)
        return [node("Mul", node(function, both_halves), 1.0) for function in ("Cos", "Sin")]

    def _norm(self, x: str, weight: str) -> str:
        node = self.node
        root = node("Sqrt", node("Add", node("ReduceMean", node("Pow", x, 2.0), axes=[-1]), 1e-5))
        return node("Mul", weight, node("Mul", x, node("Div", 1.0, root)))

    def _rotated(self, x: str, turns: Sequence[str]) -> str:
        node, half = self.node, self._llama.head_size // 2
        cos, sin = (node("Unsqueeze", each, [1]) for each in turns)
        first, second = node("Slice", x, [0], [half], [3], [1]), node("Slice", x, [half], [_END], [3], [1])
        return node("Add", node("Mul", x, cos), node("Mul", node("Concat", node("Neg", second), first, axis=-1), sin))

    def _cached(self, new: str, name: str) -> str:
        """Appends to the cache, and gives all of it with a head for each of the queries' heads."""
        llama, node = self._llama, self.node
        node("Concat", f"past_key_values.{name}", new, axis=-2)
        present = self.output(f"present.{name}", ["batch", llama.cached_heads, "total", llama.head_size])
        batch, heads, total, size = (self._size(present, axis) for axis in range(4))
        group = llama.heads // llama.cached_heads
        repeated = self._expand(node("Unsqueeze", present, [2]), batch, heads, group, total, size)
        return node("Reshape", repeated, self._shape(batch, llama.heads, total, size))

    def _attention(self, x: str, layer: int, mask: str, turns: Sequence[str]) -> str:
        node, size = self.node, self._llama.head_size
        batch, length = self._size(x, 0), self._size(x, 1)

        def in_heads(name: str) -> str:
            projected = node("MatMul", x, f"{layer}.{name}")
            return node("Transpose", node("Reshape", projected, self._shape(batch, length, -1, size)), perm=_SWAP)

        query, key, value = map(in_heads, ("query", "key", "value"))
        query, key = self._rotated(query, turns), self._rotated(key, turns)
        keys, values = self._cached(key, f"{layer}.key"), self._cached(value, f"{layer}.value")
        seen = node("Slice", mask, [0], self._shape(self._size(keys, 2)), [3], [1])
        scaled = [node("Mul", each, size**-0.25) for each in (query, node("Transpose", keys, perm=[0, 1, 3, 2]))]
        weights = node("Softmax", node("Add", node("MatMul", *scaled), node("Where", seen, 0.0, -np.inf)), axis=-1)
        mixed = node("MatMul", node("Where", node("IsNaN", weights), 0.0, weights), values)
        joined = node("Reshape", node("Transpose", mixed, perm=_SWAP), self._shape(batch, length, -1))
        return node("MatMul", joined, f"{layer}.out")

    def _mlp(self, x: str, layer: int) -> str:
        node = self.node
        gate = node("MatMul", x, f"{layer}.gate")
        gated = node("Mul", node("Mul", gate, node("Sigmoid", gate)), node("MatMul", x, f"{layer}.up"))
        return node("MatMul", gated, f"{layer}.down")
