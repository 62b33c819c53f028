"""Finds the program for a source, and turns the numbers that have been seen to change into uniforms."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress, count
from operator import ne

from texelrt.compiler.plan import Program
from texelrt.glsl.codegen.source import Source

_MOST_UNIFORMS = 512  # WebGL2 promises 224 vectors
_MOST_SPARE_PROGRAMS = 128  # general ones that no plan uses

# The text before the numbers that are worth keeping as literals: floats and bit patterns, loop bounds, divisors, and
# the sizes of tuned kernels other than their counts of work. The others only address, and are as quick as uniforms.
_WORTH_A_LITERAL = re.compile(
    r"([fu]|k\d+ < i|(quotient|remainder|floor_div|floor_mod)\(\w+, i|#define \w+(?<!TILES)(?<!BLOCKS)(?<!ITEMS) i)$"
)

Template = tuple[str, ...]
NumberInUse = tuple[str, int]


@dataclass(frozen=True, eq=False)
class _Variant:
    """A program in which the holes at `uniform` are uniforms and the others are as in `numbers`."""

    program: Program
    numbers: tuple[int, ...]
    uniform: frozenset[int]

    def differences(self, numbers: tuple[int, ...]) -> frozenset[int]:
        return frozenset(compress(count(), map(ne, self.numbers, numbers))) - self.uniform


@dataclass
class ProgramCache:
    """A site is the node that a pass ends in. Only changes at one site make uniforms, since literals run faster.

    Many numbers change in rare steps, as texture widths do. Waiting for each step would compile again and again, so
    once a site has changed, only those numbers stay literals that are worth it and are as in its first trace.
    """

    _variants: dict[Template, list[_Variant]] = field(default_factory=dict)
    _recent: dict[_Variant, None] = field(default_factory=dict)  # the general ones, the last used last
    _exact: dict[Source, _Variant] = field(default_factory=dict)
    _first_numbers: dict[str, set[NumberInUse]] = field(default_factory=dict)  # of the first trace at each site
    _new_sites: dict[str, set[NumberInUse]] = field(default_factory=dict)
    _latest: dict[tuple[str, Template], _Variant] = field(default_factory=dict)

    def begin_trace(self) -> None:
        self._first_numbers.update(self._new_sites)
        self._new_sites = {}

    def varies(self, site: str) -> bool:
        """Whether an earlier trace reached `site`, so that a new source there means that its sizes change."""
        return site in self._first_numbers

    def note(self, source: Source, site: str) -> None:
        if not self.varies(site):
            self._new_sites.setdefault(site, set()).update(_in_context(source))

    def find(self, source: Source, site: str) -> tuple[Program, tuple[int, ...]]:
        """The program, and the values of its uniforms."""
        variant = self._exact.get(source) or self._general(source, site) or self._add(source, site)
        self._latest[site, source.template] = variant
        if variant.uniform:
            self._recent.pop(variant, None)
            self._recent[variant] = None
        numbers = [source.numbers[at] for at in sorted(variant.uniform)]
        return variant.program, (*numbers, *[0] * (-len(numbers) % 4))

    def keep_only(self, programs: Iterable[Program]) -> None:
        """Forget the programs that no plan uses, but for the latest general ones, which are likely to serve again."""
        kept = set(programs)
        spare = [variant.program for variant in self._recent if variant.program not in kept]
        kept.update(spare[-_MOST_SPARE_PROGRAMS:])
        self._recent = {variant: None for variant in self._recent if variant.program in kept}
        self._exact = {source: variant for source, variant in self._exact.items() if variant.program in kept}
        self._latest = {key: variant for key, variant in self._latest.items() if variant.program in kept}
        self._variants = {
            template: left
            for template, variants in self._variants.items()
            if (left := [variant for variant in variants if variant.program in kept])
        }

    def general_programs(self) -> set[Program]:
        return {variant.program for variant in self._recent}

    def _general(self, source: Source, site: str) -> _Variant | None:
        if not self.varies(site) and (site, source.template) not in self._latest:
            return None
        fitting = (each for each in self._variants.get(source.template, ()) if not each.differences(source.numbers))
        return next(fitting, None)

    def _add(self, source: Source, site: str) -> _Variant:
        uniform: frozenset[int] = frozenset()
        latest = self._latest.get((site, source.template))
        if latest is not None:
            uniform = latest.uniform | latest.differences(source.numbers)
        if self.varies(site):
            uniform |= {at for at, each in enumerate(_in_context(source)) if each not in self._first_numbers[site]}
            texts = enumerate(source.template[:-1])
            wider = uniform | {at for at, text in texts if not _WORTH_A_LITERAL.search(text[-40:])}
            uniform = wider if len(wider) <= _MOST_UNIFORMS else uniform
        if len(uniform) > _MOST_UNIFORMS:
            uniform = frozenset()
        variant = _Variant(Program(source.text(uniform), source.interface), source.numbers, uniform)
        if uniform:
            self._variants.setdefault(source.template, []).append(variant)
        else:
            self._exact[source] = variant
        return variant


def _in_context(source: Source) -> list[NumberInUse]:
    """Each number with a hint of its use, so that a loop's new bound is not mistaken for some old divisor."""
    return [(text[-3:] if text[-1] == "i" else "", number) for text, number in zip(source.template, source.numbers)]
