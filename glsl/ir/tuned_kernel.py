"""What the scheduler knows of a tuned kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod


class TunedKernel(ABC):
    """Subclasses are frozen dataclasses that hold no tensor: equal kernels on equal inputs render the same source."""

    @property
    def problem(self) -> str:
        """The name under which its parameters were chosen, if there was a choice."""
        return ""

    @property
    def half_storage(self) -> bool:
        """Whether fp16 precision may keep its operands and result in 16 bits."""
        return True

    @property
    def operands(self) -> int | None:
        """How many of its first inputs that concerns, if not all. The others, such as masks, may be of any size."""
        return None

    @property
    def rounds_feeds(self) -> bool:
        """Whether operands that hold a feed's own values may be halves too."""
        return True

    @property
    def takes_tail(self) -> bool:
        """Whether what follows it may be computed in its pass."""
        return True

    @property
    def scaled_by(self) -> tuple[int, ...]:
        """The positions of the inputs to which its result is proportional."""
        return 0, 1

    @property
    def cheap_inputs(self) -> tuple[int, ...]:
        """The positions of the inputs that it reads so seldom that they need not be stored first."""
        return ()

    @property
    def gated_inputs(self) -> tuple[int, ...]:
        """The positions of those that it reads seldom enough to apply a gate, as of squeeze-and-excite, on the way."""
        return ()

    @property
    def reread_inputs(self) -> tuple[int, ...]:
        """The positions of those that it reads so often that a copy in halves repays its pass."""
        return ()

    @property
    @abstractmethod
    def input_axes(self) -> tuple[int | None, ...]:
        """The axis on which each input should be packed; None for an input that is read as it is."""

    @property
    @abstractmethod
    def output_axis(self) -> int: ...

    @property
    @abstractmethod
    def flops(self) -> int: ...
