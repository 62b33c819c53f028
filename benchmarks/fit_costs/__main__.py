"""Times every compute kernel on a seeded spread of products and convolutions, and fits the cost model to the times.

It prints constants to paste into glsl/kernels/compute/costs.py, and how well they and the present ones choose.
"""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.fit_costs import timings
from benchmarks.fit_costs.fitting import FAMILIES, Quality, fit, jobs_of, slowdowns, unseen_slowdowns
from benchmarks.fit_costs.measuring import Spread, measure
from benchmarks.fit_costs.problems import LEAST_LARGEST_FLOPS
from benchmarks.fit_costs.timings import Contest
from texelrt.cli.arguments import positive_integer, positive_number
from texelrt.glsl.kernels.compute.costs import FITTED, CostModel, Family


def main(argv: Sequence[str]) -> int:
    arguments = _parse(argv)
    contests = [contest for path in arguments.timings for contest in timings.load(path)]
    if not arguments.timings:
        spread = Spread(arguments.seed, arguments.problems, arguments.largest, arguments.backend)
        for finished in measure(spread, arguments.seconds, arguments.workers):
            contests += finished
            # Written as it goes, because a driver's crash ends the measuring.
            timings.save(contests, arguments.output)
            print(f"{len(contests)} problems are in {arguments.output}", file=sys.stderr, flush=True)
    if len(contests) < 2:
        print("a fit needs the timings of at least two problems; measure for longer", file=sys.stderr)
        return 1
    fitted = fit(contests, FITTED, arguments.only)
    print(_source(fitted), _summary(contests, fitted, arguments.only), sep="\n\n")
    return 0


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit_costs", description=__doc__)
    add, default = parser.add_argument, " (default: %(default)s)"
    add("timings", nargs="*", type=Path, help="files of earlier timings to fit, in place of measuring")
    add(
        "--seconds",
        type=positive_number,
        default=50,
        help="for measuring; the last round ends a little later" + default,
    )
    add("--problems", type=positive_integer, default=1000, help="the most to measure" + default)
    add("--largest", type=positive_number, default=4e10, help="the most operations in one (default: %(default).0e)")
    add("--backend", choices=("compute", "vulkan"), default="compute", help="only Vulkan has matrix units" + default)
    add("--only", nargs="+", choices=FAMILIES, default=(), help="the families to fit; the others stay as they are")
    add("--seed", type=int, default=0, help="another gives other problems" + default)
    add("--workers", type=positive_integer, default=min(os.cpu_count() or 1, 16), help="that compile" + default)
    add("-o", "--output", type=Path, default=Path("build/benchmarks/kernel_timings.json"), help="file" + default)
    arguments = parser.parse_args(argv)
    if arguments.largest < LEAST_LARGEST_FLOPS:
        parser.error(f"--largest must be at least {LEAST_LARGEST_FLOPS:.0e}")
    return arguments


def _source(model: CostModel) -> str:
    lines = ["FITTED = CostModel("]
    for family in FAMILIES:
        fields = ", ".join(f"{name}={value:g}" for name, value in getattr(model, family)._asdict().items())
        lines += [f"    {family}=Costs(", f"        {fields}", "    ),"]
    return "\n".join([*lines, f"    half_rate={model.half_rate:g},", ")"])


def _summary(contests: Sequence[Contest], fitted: CostModel, only: Sequence[Family]) -> str:
    counts = Counter(each.family for contest in contests for each in jobs_of(contest))
    rows = {
        "present": slowdowns(contests, FITTED),
        "fitted": slowdowns(contests, fitted),
        "fitted to the other half": unseen_slowdowns(contests, FITTED, only),
    }
    return "\n".join(
        [
            f"{len(contests)} problems on {', '.join(sorted({each.device for each in contests}))}",
            f"Timings: {', '.join(f'{counts[family]} {family}' for family in FAMILIES)}",
            "",
            "The chosen candidate's time over the best one's:",
            f"{'constants':24}  {'geometric mean':>14}  {'90% within':>14}  {'worst':>14}",
            *(f"{name:24}" + "".join(f"{x:16.3f}" for x in Quality.of(ratios)) for name, ratios in rows.items()),
        ]
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
