"""Times ONNX models that find their lengths, in nnc and in ONNX Runtime, by turns on one thread.

NAME.npz beside NAME.onnx holds the inputs by name. Both programs are called from Python, since they
allocate their outputs, so this suits calls of a millisecond or more.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
import nnc


def milliseconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return 1000 * (time.process_time() - start)


def compare(path: Path, turns: int) -> str:
    inputs = dict(np.load(path.with_suffix(".npz")))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    model = nnc.compile(path, device="cpu", threads=1)
    results, difference = model.run(**inputs), 0.0
    for output, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        actual = np.asarray(results[output.name])
        if actual.shape != expected.shape:
            sys.exit(f"{path}: {output.name} is {actual.shape}, but should be {expected.shape}")
        difference = max(difference, abs(actual.astype(float) - expected).max(initial=0))
    calls = [lambda: model.run(**inputs), lambda: session.run(None, inputs)]
    own, peers = np.min([[milliseconds(call) for call in calls] for _ in range(turns)], axis=0)
    return f"| {path.stem} | {difference:.1e} | {own:.0f} | {peers:.0f} | {peers / own:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--turns", type=int, default=3, help="calls of each; the fastest counts")
    options = parser.parse_args()
    print("| Model | Largest difference | nnc, ms | ONNX Runtime, ms | Faster by |")
    print("|---|---|---|---|---|")
    for path in options.models:
        print(compare(path, options.turns), flush=True)


if __name__ == "__main__":
    main()
