"""`texelrt demo`."""

from __future__ import annotations

import argparse
import time

from texelrt.cli.arguments import Commands, add_command, add_json_option, add_session_options, open_session
from texelrt.cli.console import print_json, print_table, printable


def register(commands: Commands) -> None:
    parser = add_command(commands, "demo", "classify the bundled Fashion-MNIST images", run_demo)
    add_json_option(parser)
    add_session_options(parser)


def run_demo(arguments: argparse.Namespace) -> None:
    from texelrt.models import fashion

    images, labels = fashion.samples()
    milliseconds = []
    with open_session(fashion.cnn_bytes(), arguments) as session:
        for _ in range(2):  # the first run compiles, and the second shows the speed
            start = time.perf_counter()
            (probabilities,) = session.run(None, {fashion.INPUT_NAME: images})
            milliseconds.append(1000 * (time.perf_counter() - start))
        device, backend, passes = session.device.name, session.backend, session.stats().passes
    names = fashion.CLASS_NAMES
    predictions = [
        {"label": names[label], "predicted": names[row.argmax()], "probability": float(row.max())}
        for label, row in zip(labels, probabilities)
    ]
    correct = sum(entry["label"] == entry["predicted"] for entry in predictions)
    first, second = milliseconds
    if arguments.json:
        where = {"device": device, "backend": backend, "passes": passes}
        print_json({"predictions": predictions, "correct": correct, **where, "first_run_ms": first, "run_ms": second})
        return
    rows = [(entry["label"], entry["predicted"], f"{entry['probability']:6.1%}") for entry in predictions]
    print_table([("image", "predicted", "probability"), *rows])
    print(f"\n{correct} of {len(predictions)} correct")
    print(f"device: {printable(device)}, {backend} backend")
    print(f"time: {second:.2f} ms in {passes} passes ({first:.0f} ms for the first run, which compiles)")
