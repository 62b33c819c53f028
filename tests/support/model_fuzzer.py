"""Mutates ONNX's node cases and runs each through loader, tracer and planner, under caps on memory and time.

    python tests/support/model_fuzzer.py FIRST COUNT [fragment|compute]

Each seed always gives the same mutant. With a backend it runs on the device; without, every read gives zeros. The last
line printed is a JSON summary, and any mutant that gives neither a result nor a `TexelError` is listed in it.
"""

import faulthandler
import json
import logging
import random
import resource
import signal
import sys
import traceback
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import texelrt
from texelrt.api.feeds import FeedChecker
from texelrt.compiler.compiler import Compiler
from texelrt.device.protocol import Block
from texelrt.glsl.target import Target
from texelrt.loading.loader import load_model
from texelrt.loading.support import require_support
from texelrt.runtime.runtime import Runtime

LIMITS = texelrt.Limits(device_bytes=2**26, host_bytes=2**26, nodes=5000, loop_trips=100)
MEMORY_CAP = 2**30  # of address space, beyond what the process had at the start
CPU_SECONDS = 10
INTEGERS = (0, 0, 1, 1, 2, 3, 4, 5, 7, -1, -1, -2, -3, 33, 1000, 65537, 10**6, 3 * 10**7, 10**9)
INTEGERS += (2**31, 2**40, 2**63 - 1, -(2**63))
FLOATS = (0.0, -0.0, 0.5, 1.0, -1.0, 3.0, 1e-30, 1e3, 1e7, 1e30, -1e30, np.inf, -np.inf, np.nan)
SIZES = (0, 1, 1, 2, 3, 5, 8, 67)
HUGE_SIZES = (300, 3000, 10**5, 10**6, 10**7, 10**8, 2**30, 2**40)
DTYPES = ["float32", "float32", "float16", "float64", "int8", "uint8", "int32", "int64", "uint64", "bool"]


@cache
def originals():
    """Grouped by their first operator, so that those with hundreds of cases do not crowd out the rest."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    groups = {}
    for case in cases:
        if len(case.model.graph.node) < 40:
            groups.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return [groups[name] for name in sorted(groups)]


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


class Mutant:
    """Most changes keep the model well-formed, since one that the loader refuses tests nothing behind it."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        case = chance.choice(chance.choice(originals()))
        self.name, self.model = case.name, onnx.ModelProto()
        self.model.CopyFrom(case.model)
        self.feeds = {info.name: plain(value) for info, value in zip(self.model.graph.input, case.data_sets[0][0])}
        changes = [self.attribute] * 4 + [self.values, self.shape, self.stored] * 3
        changes += [self.dtype, self.huge, self.huge, self.wiring, self.operator, self.opset, self.all_huge]
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for change in chance.choices(changes, k=chance.randint(1, 3)):
                change()
        data = bytearray(self.model.SerializeToString())
        for _ in range(chance.randint(1, 3) if chance.random() < 0.1 else 0):
            data[chance.randrange(len(data))] = chance.randrange(256)
        self.data = bytes(data)

    def node(self):
        return self.chance.choice([node for graph in graphs_in(self.model.graph) for node in graph.node])

    def numeric_feed(self):
        names = [name for name, value in self.feeds.items() if getattr(value, "dtype", np.dtype("O")).kind in "biuf"]
        return self.chance.choice(names) if names else None

    def set_feed(self, name, array):
        """None stops it being an input."""
        inputs = self.model.graph.input
        at = [info.name for info in inputs].index(name)
        if array is None:
            del inputs[at], self.feeds[name]
        else:
            self.feeds[name], code = array, helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs[at].CopyFrom(helper.make_tensor_value_info(name, code, array.shape))

    def attribute(self):
        node, chance = self.node(), self.chance
        try:
            known = {name: int(each.type) for name, each in onnx.defs.get_schema(node.op_type).attributes.items()}
        except onnx.defs.SchemaError:
            known = {each.name: each.type for each in node.attribute}
        if not known:
            return self.shape()
        name = chance.choice(sorted(known))
        old = next((each for each in node.attribute if each.name == name), None)
        if old is not None:
            node.attribute.remove(old)
        new = AttributeProto(name=name, type=known[name])
        if new.type == AttributeProto.INT:
            new.i = chance.choice(INTEGERS)
        elif new.type == AttributeProto.FLOAT:
            new.f = chance.choice(FLOATS)
        elif new.type == AttributeProto.STRING:
            new.s = chance.choice([b"", b"SAME_LOWER", b"linear", b"cubic", b"max", b"reflect", b"...i,i->", b"\xff"])
        elif new.type == AttributeProto.INTS:
            new.ints.extend(old.ints if old and old.ints and chance.random() < 0.8 else [1] * chance.randint(1, 4))
            new.ints[chance.randrange(len(new.ints))] = chance.choice(INTEGERS)
        else:
            return None
        return node.attribute.append(new)

    def values(self):
        if (name := self.numeric_feed()) and self.feeds[name].size:
            array = self.feeds[name].copy()
            value = np.array(self.chance.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)).astype(array.dtype)
            array.flat[self.chance.choice([self.chance.randrange(array.size), slice(None)])] = value
            self.set_feed(name, array)

    def other_shape(self, shape, sizes):
        shape, at = list(shape), self.chance.randint(0, max(0, len(shape) - 1))
        shape[at : at + self.chance.choice([0, 1, 1, 1])] = self.chance.choices(
            sizes, k=self.chance.choice([0, 1, 1, 1])
        )
        return shape

    def shape(self):
        if name := self.numeric_feed():
            self.set_feed(name, np.resize(self.feeds[name], self.other_shape(self.feeds[name].shape, SIZES)))

    def dtype(self):
        if name := self.numeric_feed():
            before, after = self.feeds[name].dtype, self.chance.choice(DTYPES)
            for each, value in list(self.feeds.items()):
                if isinstance(value, np.ndarray) and value.dtype == before:
                    self.set_feed(each, value.astype(after))

    def stored(self):
        for _ in range(self.chance.choice([1, 9])):
            if name := self.numeric_feed():
                self.model.graph.initializer.append(numpy_helper.from_array(self.feeds[name], name))
                self.set_feed(name, None)

    def all_huge(self):
        """One size grows wherever it occurs, so that the operands still fit each other."""
        if (name := self.numeric_feed()) and self.feeds[name].shape:
            old, new = self.chance.choice(self.feeds[name].shape), self.chance.choice(HUGE_SIZES)
            for name, value in list(self.feeds.items()):
                if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and old in value.shape:
                    self.huge(name, [new if size == old else size for size in value.shape])

    def huge(self, name=None, shape=None):
        """A few bytes that ask for a large tensor: a constant, or one that is computed at run time."""
        if name := name or self.numeric_feed():
            array, graph = self.feeds[name], self.model.graph
            shape = shape or self.other_shape(array.shape, HUGE_SIZES)
            self.set_feed(name, None)
            one = np.resize(array, [1] * len(shape))
            graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), f"{name} shape"))
            graph.node.insert(0, helper.make_node("Expand", [f"{name} one", f"{name} shape"], [name]))
            if self.chance.random() < 0.5:
                graph.initializer.append(numpy_helper.from_array(one, f"{name} one"))
            else:
                graph.input.append(onnx.ValueInfoProto(name=f"{name} one"))
                self.set_feed(f"{name} one", one)

    def wiring(self):
        node = self.node()
        names = self.chance.choice([node.input, node.input, node.output])
        other = self.chance.choice(["", "fresh", *self.feeds])
        at = self.chance.randint(0, len(names))
        names[:] = [*names[:at], *[other] * self.chance.randint(0, 1), *names[at + 1 :]]

    def operator(self):
        node, other = self.node(), self.chance.choice(self.chance.choice(originals())).model.graph.node[0]
        node.op_type = other.op_type
        del node.attribute[:]
        node.attribute.extend(other.attribute)

    def opset(self):
        self.model.opset_import[0].version = self.chance.randint(1, 26)


class BlankBlock(Block):
    def write(self, values, region):
        assert values.nbytes <= self.bytes

    def read(self, into, region):
        into[:] = 0

    def release(self):
        pass


class DeviceThatRunsNothing:
    """Weights are folded and the budget is kept, and every result is zeros."""

    def call(self, work, *arguments):
        return work(*arguments)

    def allocate(self, format, size):
        return BlankBlock(format, size)

    def result_array(self, count, dtype):
        return np.empty(count, dtype)

    def __getattr__(self, name):
        """Programs and recordings are more of the same, and all else does nothing."""
        return 0 if name == "scratch_bytes" else lambda *_: self


def run_without_device(mutant):
    model = load_model(mutant.data, LIMITS)
    require_support(model)
    backend = mutant.chance.choice(["fragment", "compute"])
    target = Target(backend, texture_size=8192, buffer_bytes=2**27, mipmaps=backend == "fragment")
    runtime = Runtime(Compiler(model, target, LIMITS), DeviceThatRunsNothing())
    runtime.run(FeedChecker(model.graph).prepare(mutant.feeds), tuple(info.name for info in model.graph.outputs))


def run_on_device(mutant, backend):
    with texelrt.InferenceSession(mutant.data, texelrt.SessionOptions(limits=LIMITS), backend=backend) as session:
        session.run(None, mutant.feeds)


class OutOfTime(BaseException):
    pass


def out_of_time(*_):
    raise OutOfTime


def outcome(mutant, backend):
    """A `TexelError` is a fault too if memory ran out before a limit spoke, or if a shader did not compile."""
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        run_on_device(mutant, backend) if backend else run_without_device(mutant)
    except texelrt.DeviceError:
        raise
    except texelrt.TexelError as error:
        if isinstance(error.__cause__, MemoryError):
            raise error.__cause__ from None
        return type(error).__name__
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "result"


def main(first, count, backend=None):
    faulthandler.enable()
    logging.disable()
    signal.signal(signal.SIGPROF, out_of_time)
    originals()
    if backend:
        texelrt.devices()
    with open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[0]) * resource.getpagesize() + MEMORY_CAP
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    outcomes, faults = Counter(), []
    for seed in range(int(first), int(first) + int(count)):
        mutant = Mutant(seed)
        try:
            outcomes[outcome(mutant, backend)] += 1
        except (Exception, OutOfTime) as error:
            frames = [
                each for each in traceback.extract_tb(error.__traceback__) if "site-packages" not in each.filename
            ]
            where = " ".join(f"{each.filename.rpartition('/')[2]}:{each.lineno}" for each in frames[-6:])
            faults.append(f"seed {seed}, {mutant.name}: {error!r:.200} at {where}")
            print(faults[-1], flush=True)
    print(json.dumps({"outcomes": outcomes, "faults": faults}))


if __name__ == "__main__":
    main(*sys.argv[1:])
