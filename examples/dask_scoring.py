"""Scores Fashion-MNIST images on Dask workers, each of which reopens one pickled session on its own device.

    pip install ".[dask]"    # in a clone
    python examples/dask_scoring.py [--workers N | --scheduler ADDRESS]

On a machine with several GPUs, start one worker for each: TEXELRT_DEVICE=1 dask worker ADDRESS --nworkers 1
"""

import argparse
from contextlib import ExitStack

import numpy as np
from dask.distributed import Client, LocalCluster

import texelrt
from texelrt.models import fashion


def classify(images: np.ndarray, session: texelrt.InferenceSession) -> np.ndarray:
    (scores,) = session.run(None, {session.get_inputs()[0].name: images})
    return scores.argmax(axis=1)


def score(client: Client, session: texelrt.InferenceSession, images: np.ndarray, batch: int) -> np.ndarray:
    # Scattered once, so that each worker opens the session once and keeps its compiled plan between tasks.
    on_workers = client.scatter(session, broadcast=True, hash=False)
    batches = [images[start : start + batch] for start in range(0, len(images), batch)]
    return np.concatenate(client.gather(client.map(classify, batches, session=on_workers)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Score Fashion-MNIST images on Dask workers.")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="default: a cluster on this machine's loopback")
    parser.add_argument("--workers", type=int, default=2, metavar="N")
    parser.add_argument("--batch", type=int, default=5, metavar="N")
    arguments = parser.parse_args()
    images, labels = fashion.samples()
    # From bytes, so that the model travels with the session and workers need no shared folder.
    session = texelrt.InferenceSession(fashion.cnn_bytes())
    with ExitStack() as stack:
        cluster = arguments.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=arguments.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # it serves /health even with no dashboard
            )
        )
        client = stack.enter_context(Client(cluster))
        predicted = score(client, session, images, arguments.batch)
    print(f"{np.sum(predicted == labels)} of {len(labels)} correct")


if __name__ == "__main__":
    main()
