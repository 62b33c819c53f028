"""Shows that a Vulkan driver compiles every shader of the benchmark workloads, in both precisions. Nothing is run.

    RADV_FORCE_FAMILY=navi21 python -m benchmarks.pipelines

With that variable Mesa's RADV stands in for an AMD card that is not there. The exit status is 1 if any shader fails.
"""

import argparse
import os
import sys
from dataclasses import replace

from benchmarks.planning import DrySession
from benchmarks.workloads import WORKLOADS
from texelrt.device.vulkan.discovery import adapters
from texelrt.device.vulkan.pipelines import Pipelines
from texelrt.glsl.errors import DeviceError


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    arguments = parser.parse_args()
    os.environ["TEXELRT_SHADER_CACHE"] = ""
    adapter = min(adapters(), key=lambda each: each.is_software)
    pipelines, failures = Pipelines(adapter, adapter.open(), retire=lambda release: release()), 0
    print(f"{adapter.name}, {adapter.info.version}")
    for name in arguments.workloads:
        for precision in ("fp32", "fp16"):
            session = DrySession(WORKLOADS[name].onnx_path(), replace(adapter.target, half=precision == "fp16"))
            session.plan(WORKLOADS[name].feeds(1)[0])
            compiled = 0
            for pipeline in [pipelines.compile(program) for program in session.programs]:
                try:
                    pipeline.finish()
                    compiled += 1
                except DeviceError as error:
                    print(error)
                    failures += 1
                pipeline.release()
            print(f"{name}, {precision}: {compiled} of {len(session.programs)} shaders compiled", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
