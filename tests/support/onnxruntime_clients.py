"""Runs an unmodified client of onnxruntime on a chosen runtime, and prints its results as JSON.

    python tests/support/onnxruntime_clients.py {magika,rapidocr} {texelrt,onnxruntime} FILE...

It is a program of its own because the substitution lasts for the whole process.
"""

import importlib
import json
import sys
from pathlib import Path


def magika(paths):
    from magika import Magika

    return [[str(result.output.label), result.score] for result in Magika().identify_paths(paths)]


def rapidocr(paths):
    from rapidocr import RapidOCR

    results = map(RapidOCR(), paths)
    return [[text, float(score)] for result in results for text, score in zip(result.txts, result.scores)]


if __name__ == "__main__":
    client, runtime, *files = sys.argv[1:]
    sys.modules["onnxruntime"] = importlib.import_module(runtime)
    print(json.dumps({"magika": magika, "rapidocr": rapidocr}[client]([Path(file) for file in files])))
