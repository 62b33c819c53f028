"""The trace in progress: what building a tensor may ask of whoever is running the model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from texelrt.glsl.errors import InputError, LimitError, TexelError, UnsupportedError
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.sizes import FreeSizes, hint
from texelrt.glsl.target import Target

if TYPE_CHECKING:
    from texelrt.glsl.ir.tensor import Tensor

Choice = TypeVar("Choice")
HostFunction = Callable[..., Sequence[Array]]

_MOST_SIZES = 2**20  # in one input; operators walk them in Python


class Message(NamedTuple):
    """Each {} in `text` stands for one of `sizes`, so that it tells the truth in every run of a plan."""

    text: str
    sizes: tuple[int, ...] = ()

    def __str__(self) -> str:
        return self.text.format(*self.sizes) if self.sizes else self.text


class Trip(NamedTuple):
    """What a loop's body gives."""

    state: Sequence[Any]
    scanned: Sequence[Any] = ()
    going: Any = None  # a tensor that tells whether another trip follows, unless the count alone decides


Body = Callable[[int, list[Any]], Trip]
"""Of the trip's number, which may be a `Dim`, and the state."""


@dataclass(frozen=True)
class Check:
    """A fault: any true element of `failed` raises `error`."""

    failed: Tensor
    origin: str
    message: Message
    error: type[TexelError] = InputError


class FeedRange(NamedTuple):
    """A fault that the host can find before it uploads: a value of a feed outside lo..hi."""

    name: str
    lo: int
    hi: int
    origin: str
    message: Message


@dataclass(eq=False)
class Trace:
    """This base serves graphs that need no run-time value; the executor's subclass can pause and read one."""

    target: Target = field(default_factory=Target)
    tensor_elements: int = 2**31 - 1
    host_bytes: int = 2**33
    loop_trips: int = 200_000
    origin: str = ""  # the label of the node being traced
    loop_depth: int = 0
    checks: list[Check] = field(default_factory=list)
    feed_ranges: list[FeedRange] = field(default_factory=list)
    held: list[Callable[[], Any]] = field(default_factory=list)
    sizes: FreeSizes = field(default_factory=FreeSizes)

    def read(self, tensor: Tensor) -> Array:
        """The value of a shape, condition or count. The plan holds only while later runs find the same value."""
        if not tensor.constant:
            raise UnsupportedError("it needs a run-time value on the host")
        return tensor.numpy()

    def read_sizes(self, tensor: Tensor, *, free: bool = False) -> tuple[int, ...]:
        """The elements of a small tensor as sizes, without pinning them.

        One that comes from run-time data is a literal until it is seen to change, or `free` says that it will.
        """
        if tensor.size > _MOST_SIZES:
            raise LimitError(f"it is given {hint(tensor.size):,} sizes or axes, and the limit is {_MOST_SIZES:,}")
        return tuple(map(int, self.read(tensor).reshape(-1).tolist()))

    def run_on_host(
        self, function: HostFunction, inputs: Sequence[Tensor], free_axes: Sequence[int | None] = ()
    ) -> list[Tensor]:
        """Compute with NumPy on each run, for results whose size depends on values. `stats()` reports the node.

        `free_axes` has, for each result, the axis that is expected to change from run to run.
        """
        raise UnsupportedError("it needs the host at run time")

    def roll(
        self, body: Body, state: Sequence[Tensor], count: int | None, steady: bool
    ) -> tuple[list[Tensor], list[Tensor]] | None:
        """Make `loops.repeat` a loop of the plan. None where plans have no loops, and it has to be unrolled."""
        return None

    def join(self, parts: Sequence[Tensor], axis: int, plain: Callable[[], Tensor]) -> Tensor:
        """A Concat, which `plain` gives as a view. One that extends a cache may be something better."""
        return plain()

    def random_key(self) -> Tensor:
        """Three uint32s: one random for each session, one that tells the run and trip, and the number of this call."""
        raise UnsupportedError("it needs random numbers")

    def choose(self, problem: str, candidates: Callable[[], Sequence[Choice]], default: Choice) -> Choice:
        """The kernel parameters to use for `problem`: `default`, unless tuning found a better candidate."""
        return default

    def check_trips(self, trips: int) -> None:
        if trips > self.loop_trips:
            raise LimitError(f"it would loop more than the limit of {self.loop_trips} times (loop_trips)")

    def check_host_bytes(self, count: int, subject: str) -> None:
        """Before NumPy builds something whose size the model chooses."""
        if count > self.host_bytes:
            raise LimitError(
                f"{subject} would take {count:,} bytes, over the limit of {self.host_bytes:,} (host_bytes)"
            )

    @contextmanager
    def holding(self, values: Callable[[], Any]) -> Iterator[None]:
        """Keep the tensors in `values()` on the device across reads; others may have to be computed again."""
        self.held.append(values)
        try:
            yield
        finally:
            self.held.pop()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Trace] = ContextVar("trace")


def current() -> Trace:
    return _current.get()


def current_origin() -> str:
    return _current.get().origin
