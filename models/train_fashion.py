"""Trains the two Fashion-MNIST classifiers and writes them, with the sample images, to models/data.

    python -m texelrt.models.train_fashion

It needs PyTorch and Debian's dataset-fashion-mnist, and takes a few minutes on one core.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from texelrt.models import fashion
from texelrt.models.builder import GraphBuilder

SEED = 0
EPOCHS = 8
BATCH_SIZE = 128
PEAK_LEARNING_RATE = 4e-3


def mlp() -> nn.Sequential:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    )


def cnn() -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def train(make_network: Callable[[], nn.Sequential], data: fashion.LabelledImages) -> nn.Sequential:
    torch.manual_seed(SEED)
    network = make_network()
    images, labels = torch.from_numpy(data.images), torch.from_numpy(data.labels)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    steps = EPOCHS * math.ceil(len(images) / BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_LEARNING_RATE, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    return network


def accuracy(network: nn.Sequential, data: fashion.LabelledImages) -> float:
    with torch.no_grad():
        predictions = [network(batch).argmax(1) for batch in torch.from_numpy(data.images).split(BATCH_SIZE)]
    return float(np.mean(torch.cat(predictions).numpy() == data.labels))


def to_onnx(network: nn.Sequential, name: str) -> onnx.ModelProto:
    """Written layer by layer, so that the file does not depend on the version of PyTorch's exporter."""
    weights = {key: value.numpy() for key, value in network.state_dict().items()}
    graph = GraphBuilder(name)
    x = graph.input(fashion.INPUT_NAME, ["batch", *fashion.IMAGE_SHAPE])
    for layer, module in network.named_children():
        match module:
            case nn.Conv2d():
                x = graph.conv(x, weights, layer)
            case nn.Linear():
                x = graph.dense(x, weights, layer)
            case nn.MaxPool2d():
                x = graph.max_pool(x)
            case nn.ReLU():
                x = graph.node("Relu", x)
            case nn.Flatten():
                x = graph.node("Flatten", x)
            case _:
                raise TypeError(f"no ONNX form for {module}")
    graph.node("Softmax", x, axis=1)
    return graph.finish(fashion.OUTPUT_NAME, ["batch", len(fashion.CLASS_NAMES)])


def write_samples(data: fashion.LabelledImages, path: Path) -> None:
    """Keeps the first image of each class, whether or not the models get it right."""
    labels, first = np.unique(data.labels, return_index=True)
    pixels = np.rint(data.images[first, 0] * 255).astype(np.uint8)
    np.savez_compressed(path, pixels=pixels, labels=labels.astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the bundled Fashion-MNIST classifiers.")
    parser.add_argument("--dataset", type=Path, default=fashion.DATASET_FOLDER, help="folder of the four IDX files")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "data", help="folder to write to")
    arguments = parser.parse_args()

    # The order of a sum, and so the weights' last bits, would otherwise depend on the number of cores.
    torch.set_num_threads(1)
    # Adam's moments decay into denormals, which are many times slower.
    torch.set_flush_denormal(True)
    training = fashion.read_dataset("train", arguments.dataset)
    test = fashion.read_dataset("test", arguments.dataset)
    arguments.output.mkdir(parents=True, exist_ok=True)
    write_samples(test, arguments.output / fashion.SAMPLES_FILE)
    for file_name, make_network in ((fashion.MLP_FILE, mlp), (fashion.CNN_FILE, cnn)):
        network = train(make_network, training)
        path = arguments.output / file_name
        onnx.save(to_onnx(network, path.stem), path)
        print(f"{path}: {accuracy(network, test):.2%} of the test set")


if __name__ == "__main__":
    main()
