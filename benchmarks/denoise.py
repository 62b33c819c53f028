"""The denoiser on seeded weights, with HDR colour, albedo and normal: `python -m benchmarks.denoise`.

It times frames from texture to texture, and then a large image, from array to array, in tiles under a memory budget.
"""

import argparse
import json
import statistics
import sys
import time
from typing import Any

import moderngl
import numpy as np

from texelrt import Denoiser
from texelrt.cli.arguments import picture_size
from texelrt.device.opengl import contexts
from texelrt.models import oidn

CHECKED_SIDE = 96
# The network sees this far, so pixels further than this from a crop's cut edges are as in the whole image.
MARGIN = 96
EXPOSURE = 0.25
TOLERANCE = {"fp32": 1e-4, "fp16": 2e-2}


def scene(width: int, height: int) -> list[np.ndarray]:
    """RGBA colour, albedo and normal. A patch is repeated, since drawing every number takes longer than the run."""
    rng = np.random.default_rng(0)
    patches = [rng.uniform(low, high, (251, 257, 4)).astype(np.float32) for low, high in ((0, 2), (0, 1), (-1, 1))]
    return [np.pad(patch, ((0, height), (0, width), (0, 0)), "wrap")[:height, :width] for patch in patches]


def check(result: np.ndarray, images: list[np.ndarray], reference: Denoiser, precision: str) -> float:
    """The relative error of the last corner, against an untiled fp32 run on a crop."""
    top, left = (max(0, side - CHECKED_SIDE - MARGIN) // oidn.ALIGNMENT * oidn.ALIGNMENT for side in result.shape[:2])
    corner = np.s_[-CHECKED_SIDE:, -CHECKED_SIDE:, :3]
    expected = reference.run(*(image[top:, left:] for image in images), exposure=EXPOSURE)[corner]
    # The curve is exponential, so the error is taken on logarithms, and within the range of a half-float target.
    got, expected = (np.log1p(each.astype(np.float32).clip(0, 6e4)) for each in (result[corner], expected))
    error = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    if not error <= TOLERANCE[precision]:
        raise SystemExit(f"the result is wrong: its relative error is {error:.1e}")
    return error


def time_frames(context: moderngl.Context, denoiser: Denoiser, reference: Denoiser, arguments: Any) -> dict[str, Any]:
    images = [image.astype(np.float16) for image in scene(*arguments.frame)]
    textures = [context.texture(arguments.frame, 4, image.tobytes(), dtype="f2") for image in images]
    target = context.texture(arguments.frame, 4, dtype="f2")
    denoiser.run(*textures, into=target, exposure=EXPOSURE)
    result = np.frombuffer(target.read(), np.float16).reshape(images[0].shape)
    error = check(result, images, reference, arguments.precision)
    times = []
    for _ in range(2 * arguments.frames):  # the first half warms up
        start = time.perf_counter()
        denoiser.run(*textures, into=target)
        context.finish()
        times.append(1000 * (time.perf_counter() - start))
    for texture in (*textures, target):
        texture.release()
    median = statistics.median(times[arguments.frames :])
    return {"median_ms": median, "fps": 1000 / median, "device_bytes": denoiser.device_bytes, "error": error}


def time_tiles(denoiser: Denoiser, reference: Denoiser, arguments: Any) -> dict[str, Any]:
    images, tiles = [image[..., :3] for image in scene(*arguments.large)], []
    error = check(denoiser.run(*images, exposure=EXPOSURE), images, reference, arguments.precision)
    start = time.perf_counter()
    denoiser.run(*images, progress=lambda done, total: tiles.append(total))
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "tiles": tiles[0], "device_bytes": denoiser.device_bytes, "error": error}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frame", type=picture_size, default=(1920, 1080), metavar="WxH")
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--large", type=picture_size, default=(7680, 4320), metavar="WxH")
    parser.add_argument("--memory", type=int, default=1000, metavar="MB", help="for the large image")
    parser.add_argument("--network", choices=("small", "base", "large"), default="base")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp16")
    parser.add_argument("--only", choices=("frame", "large"))
    arguments = parser.parse_args(argv)
    weights = oidn.seeded_weights(arguments.network, 9)
    context, binding = contexts.create(0)  # it stands for an application's
    settings = {"hdr": True, "context": context, "precision": arguments.precision}
    try:
        binding.enter()
        with Denoiser(weights, hdr=True, context=context) as reference:
            report: dict[str, Any] = {"device": reference.device.name, "backend": reference.backend, **vars(arguments)}
            if arguments.only != "large":
                with Denoiser(weights, **settings) as denoiser:
                    report["texture_to_texture"] = time_frames(context, denoiser, reference, arguments)
                print(report["texture_to_texture"], file=sys.stderr)  # the next part is slow to compile
            if arguments.only != "frame":
                with Denoiser(weights, memory_bytes=arguments.memory * 10**6, **settings) as denoiser:
                    report["tiled"] = time_tiles(denoiser, reference, arguments)
    finally:
        binding.leave()
        context.release()
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
