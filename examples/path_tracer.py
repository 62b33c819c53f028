"""A path tracer whose frames are denoised without leaving the GPU: noisy on the left, clean on the right.

python examples/path_tracer.py --weights rt_hdr_alb_nrm.tza                  # in a window; needs glfw
python examples/path_tracer.py --weights rt_hdr_alb_nrm.tza --png out.png    # with no display
"""

import argparse
import itertools
import sys
import time
from pathlib import Path

import moderngl
from PIL import Image

import texelrt

COVER = """#version 330 core
out vec2 place;
void main() {
    place = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 2.0;
    gl_Position = vec4(place * 2.0 - 1.0, 0.0, 1.0);
}
"""


class Renderer:
    def __init__(self, context: moderngl.Context, arguments: argparse.Namespace) -> None:
        self.context, size = context, (arguments.size, arguments.size)
        self.denoiser = texelrt.Denoiser(arguments.weights, hdr=True, context=context, precision=arguments.precision)
        self.color, self.albedo, self.normal, self.clean = (context.texture(size, 4, dtype="f2") for _ in range(4))
        self.noisy_frame = context.framebuffer([self.color, self.albedo, self.normal])
        self.trace, self.show = self._full_screen("path_tracer.glsl"), self._full_screen("tone_map.glsl")
        self.trace.program["size"], self.trace.program["samples"] = size, arguments.samples

    def _full_screen(self, name: str) -> moderngl.VertexArray:
        source = Path(__file__).with_name(name).read_text("utf-8")
        return self.context.vertex_array(self.context.program(vertex_shader=COVER, fragment_shader=source), [])

    def draw(self, target: moderngl.Framebuffer, frame: int, seconds: float) -> None:
        self.noisy_frame.use()
        self.trace.program["frame"], self.trace.program["time"] = frame, seconds
        self.trace.render(vertices=3)

        images = (self.color, self.albedo, self.normal)[: len(self.denoiser.images)]
        self.denoiser.run(*images, into=self.clean)

        target.use()
        width, height = target.width // 2, target.height
        for left, picture in ((0, self.color), (width, self.clean)):
            target.viewport = left, 0, width, height
            picture.use()
            self.show.render(vertices=3)


def save(frame: moderngl.Framebuffer, path: Path) -> None:
    pixels = frame.read((0, 0, *frame.size))
    Image.frombytes("RGB", frame.size, pixels).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(path)


def run_without_display(arguments: argparse.Namespace) -> None:
    egl = {"backend": "egl", "libgl": "libEGL.so.1", "libegl": "libEGL.so.1"} if sys.platform == "linux" else {}
    try:
        context = moderngl.create_context(430, standalone=True, **egl)  # compute shaders are much the quicker
    except Exception:
        context = moderngl.create_context(330, standalone=True, **egl)
    target = context.simple_framebuffer((2 * arguments.size, arguments.size))
    Renderer(context, arguments).draw(target, frame=0, seconds=0)
    save(target, arguments.png)


def run_in_window(arguments: argparse.Namespace) -> None:
    import glfw

    if not glfw.init():
        sys.exit("no display opened; --png FILE needs none")
    glfw.window_hint(glfw.OPENGL_PROFILE, glfw.OPENGL_CORE_PROFILE)
    glfw.window_hint(glfw.OPENGL_FORWARD_COMPAT, True)
    glfw.window_hint(glfw.RESIZABLE, False)
    for major in (4, 3):
        glfw.window_hint(glfw.CONTEXT_VERSION_MAJOR, major)
        glfw.window_hint(glfw.CONTEXT_VERSION_MINOR, 3)
        if window := glfw.create_window(2 * arguments.size, arguments.size, "noisy | denoised", None, None):
            break
    else:
        sys.exit("no window with OpenGL 3.3 opened")
    glfw.make_context_current(window)
    context = moderngl.create_context()
    renderer, start = Renderer(context, arguments), time.perf_counter()
    for frame in itertools.count():
        renderer.draw(context.screen, frame, time.perf_counter() - start)
        glfw.poll_events()
        if frame + 1 == arguments.frames or glfw.window_should_close(window):
            break
        glfw.swap_buffers(window)
    if arguments.png:
        save(context.screen, arguments.png)
    renderer.denoiser.close()
    glfw.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", type=Path, required=True, help="an rt_hdr*.tza file")
    parser.add_argument("--size", type=int, default=512, help="the side of a frame in pixels")
    parser.add_argument("--samples", type=int, default=2, help="paths for each pixel")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp16")
    parser.add_argument("--png", type=Path, help="save a frame here, and open no window unless --frames is given")
    parser.add_argument("--frames", type=int, help="close the window after this many frames")
    arguments = parser.parse_args()
    try:
        (run_without_display if arguments.png and not arguments.frames else run_in_window)(arguments)
    except texelrt.TexelError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
