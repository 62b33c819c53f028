"""Printing. Text from a model or a file stays text: it cannot send commands to the terminal."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_BAR_CELLS = 20


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def report(message: str) -> None:
    """Writes a note or an error, which may have several lines, to standard error."""
    print("texelrt: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def print_json(value: object) -> None:
    """NaN and the infinities, which JSON lacks, become null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2))


@contextmanager
def progress_bar(unit: str = "tile") -> Iterator[Callable[[int, int], None]]:
    """On standard error. A terminal sees it redrawn, and a log gets a line whenever it grows."""
    redraws, drawn = sys.stderr.isatty(), 0

    def draw(done: int, total: int) -> None:
        nonlocal drawn
        filled = _BAR_CELLS * done // total
        bar = f"[{'#' * filled:<{_BAR_CELLS}}] {done} of {total} {unit}{'s' * (total != 1)}"
        if redraws or filled > drawn:
            print(f"\r{bar}" if redraws else f"{bar}\n", end="", file=sys.stderr, flush=True)
            drawn = max(filled, redraws)

    try:
        yield draw
    finally:
        if redraws and drawn:
            print(file=sys.stderr)
