"""Shows that a change leaves every shader of the benchmark workloads as it was. It needs no device.

    python -m benchmarks.shaders --against HEAD~1

The working tree and the revision each plan every workload on both paths, in both precisions. The exit status is 1 if
any pass differs in its source, its uniforms or its size, and the first difference of each plan is printed.
"""

import argparse
import difflib
import json
import subprocess
import sys
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

Passes = dict[str, list[str]]


def passes_of(models: dict[str, str]) -> Passes:
    """This also runs on the revision's code, so it asks no more of `benchmarks` than the first release had."""
    from benchmarks.planning import TARGETS, DrySession
    from benchmarks.workloads import WORKLOADS

    found = {}
    for name, path in models.items():
        for backend, target in TARGETS.items():
            for half in (False, True):
                session = DrySession(Path(path), replace(target, half=half, half_arithmetic=backend == "compute"))
                steps = session.plan(WORKLOADS[name].feeds(1)[0]).steps
                title = f"{name}, {backend}, {'fp16' if half else 'fp32'}"
                found[title] = [
                    f"// size {step.size}, uniforms {step.numbers}\n{step.program.source}" for step in steps
                ]
    return found


def passes_at(revision: str, models: dict[str, str]) -> Passes:
    from benchmarks.revisions import environment_of

    with environment_of(revision) as environment:
        command = [sys.executable, "-P", __file__, "--print", json.dumps(models)]
        printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
    return json.loads(printed.stdout)


def report(before: Passes, after: Passes) -> int:
    """The number of passes that differ."""
    total = 0
    for title, passes in after.items():
        changed = [pair for pair in zip_longest(before[title], passes, fillvalue="") if pair[0] != pair[1]]
        print(f"{title}: {len(passes)} passes, {len(changed)} differ")
        for old, new in changed[:1]:
            print(*difflib.unified_diff(old.splitlines(), new.splitlines(), "before", "after", lineterm=""), sep="\n")
        total += len(changed)
    return total


def main() -> int:
    from benchmarks.workloads import WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", default="HEAD", metavar="REVISION", help="default: %(default)s")
    parser.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--print", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.print:
        json.dump(passes_of(arguments.print), sys.stdout)
        return 0
    models = {name: str(WORKLOADS[name].onnx_path()) for name in arguments.workloads}
    return int(report(passes_at(arguments.against, models), passes_of(models)) > 0)


if __name__ == "__main__":
    sys.exit(main())
