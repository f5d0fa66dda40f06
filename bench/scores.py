"""Trains four models on public data through nnc, and scores them on their test sets.

The data folder holds vowels/stem.nn, vowels/lstm.nn, mnist/convnet.nn and nuclei/unet.nn, each
beside train_NAME.npy and test_NAME.npy for its inputs and target. docs/training.md says where the
data is from. Two tasks save their arrays as PNG files first, and are then trained and scored by
nnc's commands alone.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


def accuracy(probabilities: Values, labels: Values) -> float:
    return float(np.mean(probabilities.argmax(axis=1) == labels.ravel()))


def dice(probabilities: Values, masks: Values) -> float:
    """The overlap of predicted and true foreground, over all the pixels of all the images."""
    predicted, true = probabilities[:, 1] > 0.5, masks[:, 0] > 0.5
    return float(2 * np.sum(predicted & true) / (np.sum(predicted) + np.sum(true)))


@dataclass(frozen=True)
class Task:
    folder: str
    model: str
    epochs: int
    batch: int
    measure: Callable[[Values, Values], float]
    goal: float  # for the best seed
    inputs: tuple[str, ...] = ("x",)
    as_pictures: bool = False


TASKS = {
    "vowels": Task("vowels", "stem.nn", 40, 32, accuracy, 0.97),
    "vowels-lstm": Task("vowels", "lstm.nn", 40, 32, accuracy, 0.945, ("x", "lengths")),
    "mnist": Task("mnist", "convnet.nn", 6, 64, accuracy, 0.955),
    "nuclei": Task("nuclei", "unet.nn", 10, 8, dice, 0.964),
    "mnist-png": Task("mnist", "convnet.nn", 6, 64, accuracy, 0.955, as_pictures=True),
    "nuclei-png": Task("nuclei", "unet.nn", 10, 8, dice, 0.964, as_pictures=True),
}


def nnc(options: argparse.Namespace, *arguments: object) -> bytes:
    return subprocess.check_output([options.nnc, *map(str, arguments)])


def save_png(path: Path, grey: NDArray[np.uint8]) -> None:
    header = struct.pack(">IIB4x", grey.shape[1], grey.shape[0], 8)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in grey))
    file = b"\x89PNG\r\n\x1a\n"
    for chunk in b"IHDR" + header, b"IDAT" + rows, b"IEND":
        file += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file)


def save_pictures(folder: Path, part: str, to: Path) -> list[str]:
    """Saves a subfolder for each class, or pairs with masks. Returns the arguments for --data."""
    pictures, targets = (np.load(folder / f"{part}_{name}.npy") for name in "xy")
    has_masks = targets.ndim > 1
    for number, (picture, target) in enumerate(zip(pictures, targets, strict=True)):
        save_png(to / ("x" if has_masks else str(target)) / f"{number:05}.png", picture[0])
        if has_masks:
            save_png(to / "y" / f"{number:05}.png", 255 * target[0])
    return [f"x={to}/x", f"y={to}/y"] if has_masks else [str(to)]


def score_in(evaluation: bytes, task: Task) -> float:
    record = json.loads(evaluation)
    if task.measure is accuracy:
        return float(record["accuracy"])
    (_, invented), (missed, found) = record["confusion"]["counts"]
    return float(2 * found / (2 * found + invented + missed))


def reaches_goal(options: argparse.Namespace, name: str, scratch: Path) -> bool:
    task = TASKS[name]
    folder = options.data / task.folder
    library, weights, result = scratch / "model.so", scratch / "weights", scratch / "result.npy"
    device = ["--device", options.device, "--threads", options.threads]
    if task.as_pictures:
        # These models divide by 255 themselves. The weights remember that for the test.
        data = [*save_pictures(folder, "train", scratch / name / "train"), "--white", "255"]
        test = save_pictures(folder, "test", scratch / name / "test")
    else:
        data = [f"{key}={folder}/train_{key}.npy" for key in (*task.inputs, "y")]
        test = [f"{key}={folder}/test_{key}.npy" for key in task.inputs]
    nnc(options, folder / task.model, "-o", library, "--target", options.device)
    scores = []
    for seed in options.seeds:
        start = time.perf_counter()
        settings = ["--epochs", task.epochs, "--batch", task.batch, "--seed", seed]
        nnc(options, "train", library, *device, "--data", *data, *settings, "-o", weights)
        seconds = time.perf_counter() - start
        trained = [library, *device, "--weights", weights]
        if task.as_pictures:
            evaluation = nnc(options, "evaluate", *trained, "--data", *test, "--json")
            scores.append(score_in(evaluation, task))
        else:
            nnc(options, "run", *trained, "--output", result, "--input", *test)
            scores.append(task.measure(np.load(result), np.load(folder / "test_y.npy")))
        print(f"{name}, seed {seed}: {task.measure.__name__} {scores[-1]:.4f} in {seconds:.1f} s")
    reached = max(scores) >= task.goal
    print(f"{name}: best {max(scores):.4f}, {'reaches' if reached else 'MISSES'} {task.goal}")
    return reached


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--nnc", default=Path(__file__).parent.parent / "build/nnc")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", choices=TASKS, nargs="+", default=list(TASKS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        reached = [reaches_goal(options, name, Path(scratch)) for name in options.only]
    return 0 if all(reached) else 1


if __name__ == "__main__":
    sys.exit(main())
