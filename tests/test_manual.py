"""The manual's Python examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import moderngl
import numpy as np
import onnx
import pytest
from gl_application import application_context, parse, pixels, texture_of
from planning_tools import Llama
from tza_files import tza_bytes

import texelrt
from texelrt.cli.main import build_parser
from texelrt.models import fashion, oidn

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = {"adding-an-operator.md"}  # it registers an operator, so test_operator_docs.py gives it a process


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


def session_of(graph, **options):
    return texelrt.InferenceSession(parse(graph), **options)


def setting(page, context):
    """The files and names that a page's examples take for granted."""
    Path("model.onnx").write_bytes(fashion.cnn_bytes())
    onnx.save(parse("(float[1, 3, 48, W] x) => (float[1, 3, 48, W] y) { y = Relu(x) }"), "ocr.onnx")
    onnx.save(parse("(float[1, 4, H, W] x) => (float[1, 4, H, W] y) { y = Sqrt(x) }"), "filter.onnx")
    names = {"texelrt": texelrt, "numpy": np, "context": context}
    if page.name == "denoiser.md":
        Path("rt_hdr_alb_nrm.tza").write_bytes(tza_bytes(oidn.seeded_weights("small", 9)))
        color, albedo, normal = (pixels(16, 16, seed=seed) for seed in range(3))
        names |= {"color": color, "albedo": albedo, "normal": normal}
    if page.name == "decoding.md":
        Path("smollm2").mkdir()
        onnx.save(Llama(layers=1, heads=3, inner=8, vocabulary=64).graph(), "smollm2/model.onnx")
        names["prompt"] = [1, 2, 3]
    if page.name == "textures.md":
        names["classifier"] = session_of(
            "(float[1, 3, H, W] input) => (float[1, 3, 1, 1] y) { y = GlobalAveragePool(input) }", context=context
        )
        names["upscaler"] = session_of(
            '(float[1, 3, H, W] x) => (float[1, 3, A, B] y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, "", s) }'
        )
        names |= {"image": np.ones((1, 3, 8, 8), np.float32), "chunks": np.ones((3, 1, 128), np.float32)}
    return names


def before(example, names):
    """Where one page uses a name for two things."""
    if "chunks" in example:
        names["session"] = session_of(
            "(float[1, 128] input, float[2, 1, 128] state) => (float[1, 128] y, float[2, 1, 128] next)"
            "{ y = Neg(input) next = Add(state, input) }"
        )
    if "into=clean" in example:
        images = [names[name] for name in ("color", "albedo", "normal", "color")]
        names.update(zip(("color", "albedo", "normal", "clean"), (texture_of(names["context"], x) for x in images)))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page.name not in RUN_ELSEWHERE], ids=lambda p: p.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with application_context() as context:
        context._screen = context.framebuffer(context.texture((8, 8), 4))  # as if it had a window
        names = setting(page, context)
        create = moderngl.create_context
        monkeypatch.setattr(moderngl, "create_context", lambda *a, **k: create(*a, **k) if a or k else context)
        for example in blocks(page, "python"):
            before(example, names)
            exec(compile(example, page.name, "exec"), names)


def test_commands_parse():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("texelrt ")]
    assert len(commands) > 10
    for command in commands:
        assert callable(build_parser().parse_args(command).handler)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if section:
            headings = re.findall(r"^#+ (.*)$", linked.read_text("utf-8"), re.M)
            assert section in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_api_pages_name_everything_public():
    text = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("api.md", "onnxruntime.md"))
    public = [*texelrt.__all__, *(name for name in dir(texelrt.InferenceSession) if not name.startswith("_"))]
    assert [name for name in public if not re.search(rf"\b{name}\b", text)] == []
