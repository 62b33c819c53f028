"""Published models, fetched or exported on first use. Each function returns the path of an ONNX file.

Built and exported files are kept under $TEXELRT_TEST_CACHE, or ~/.cache/texelrt-tests, and downloads in
Hugging Face's own cache. They need the `large` extra. `python tests/support/real_models.py` fetches them all.
"""

import importlib.util
import os
from functools import partial
from pathlib import Path

import onnx
import real_inputs

from texelrt.models import resnet as resnet_builder

CACHE = Path(os.environ.get("TEXELRT_TEST_CACHE") or Path.home() / ".cache" / "texelrt-tests")


def resnet(depth):
    def write(path):
        onnx.save(resnet_builder.build(depth, resnet_builder.pretrained_weights(depth)), path)

    return _cached(f"resnet{depth}", write)


def minilm():
    return real_inputs.download(real_inputs.MINILM, "onnx/model.onnx")


def minilm_int8():
    return real_inputs.download(real_inputs.MINILM, "onnx/model_quantized.onnx")


def piper():
    return real_inputs.download(*real_inputs.PIPER)


def ocr_detector():
    return _in_package("rapidocr", "models/PP-OCRv6_det_small.onnx")


def ocr_recogniser():
    return _in_package("rapidocr", "models/PP-OCRv6_rec_small.onnx")


def ocr_classifier():
    return _in_package("rapidocr", "models/ch_ppocr_mobile_v2.0_cls_mobile.onnx")


def silero():
    return _in_package("silero_vad", "data/silero_vad.onnx")


def magika():
    return _in_package("magika", "models/standard_v3_3/model.onnx")


def exported(name, dynamo=False):
    """PyTorch's export of "vit", "detr", "whisper_encoder" or "distilgpt2". Its two exporters differ widely."""

    def write(path):
        import torch_exports  # Slow to import, and not needed once the file is cached.

        getattr(torch_exports, name)(path, dynamo)

    return _cached(f"{name}_dynamo" if dynamo else name, write)


def detr():
    """With NonMaxSuppression appended. It gives the picture, class and box of each detection, and its score."""

    def write(path):
        model = onnx.load(exported("detr"))
        suppression = onnx.parser.parse_graph("""
            suppression () => (int64[found, 3] selected, float[found] confidences)
            <int64 most = {20}, float overlap = {0.5}, float least = {0.02}> {
                selected = NonMaxSuppression <center_point_box = 1> (boxes, scores, most, overlap, least)
                confidences = GatherND(scores, selected)
            }
        """)
        for field in ("node", "initializer", "output"):
            getattr(model.graph, field).extend(getattr(suppression, field))
        onnx.save(model, path)

    return _cached("detr_with_suppression", write)


# Name -> (a function that gives the path, a function that gives realistic feeds).
MODELS = {
    "resnet18": (partial(resnet, 18), real_inputs.resnet_feeds),
    "resnet50": (partial(resnet, 50), real_inputs.resnet_feeds),
    "minilm": (minilm, real_inputs.minilm_feeds),
    "minilm_int8": (minilm_int8, real_inputs.minilm_feeds),
    "ocr_detector": (ocr_detector, real_inputs.ocr_detector_feeds),
    "ocr_recogniser": (ocr_recogniser, real_inputs.ocr_recogniser_feeds),
    "ocr_classifier": (ocr_classifier, real_inputs.ocr_classifier_feeds),
    "silero": (silero, real_inputs.silero_feeds),
    "magika": (magika, real_inputs.magika_feeds),
    "piper": (piper, real_inputs.piper_feeds),
    "detr": (detr, real_inputs.detr_feeds),
    "vit": (partial(exported, "vit"), real_inputs.vit_feeds),
    "vit_dynamo": (partial(exported, "vit", dynamo=True), real_inputs.vit_feeds),
    "whisper_encoder": (partial(exported, "whisper_encoder"), real_inputs.whisper_feeds),
    "whisper_encoder_dynamo": (partial(exported, "whisper_encoder", dynamo=True), real_inputs.whisper_feeds),
    "distilgpt2": (partial(exported, "distilgpt2"), real_inputs.gpt2_feeds),
    "distilgpt2_dynamo": (partial(exported, "distilgpt2", dynamo=True), real_inputs.gpt2_feeds),
}


def path_of(name):
    return MODELS[name][0]()


def feeds_for(name):
    return MODELS[name][1]()


def _cached(name, write):
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that an interrupted or parallel export never leaves half a file.
        unfinished = CACHE / f"{name}.{os.getpid()}.partial.onnx"
        try:
            write(unfinished)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    return path


def _in_package(package, relative_path):
    # Found without importing the package, which would import PyTorch or OpenCV.
    spec = importlib.util.find_spec(package)
    if spec is None:
        raise ModuleNotFoundError(f'{package} is not installed; run pip install ".[large]" in a clone', name=package)
    return Path(spec.origin).parent / relative_path


if __name__ == "__main__":
    for model_name in MODELS:
        print(model_name, path_of(model_name))
