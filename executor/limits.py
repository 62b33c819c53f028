"""What a session may spend, so that a hostile model fails quickly and does not exhaust the machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """Passing one of these raises `LimitError` before anything is allocated."""

    tensor_elements: int = 2**31 - 1
    device_bytes: int = 32 * 2**30
    host_bytes: int = 8 * 2**30  # constants that the model asks to be computed, not those that it stores
    nodes: int = 2_000_000  # counted with functions and loops expanded
    depth: int = 64  # subgraphs and functions inside each other
    loop_trips: int = 200_000  # of one Loop, Scan or recurrent operator
