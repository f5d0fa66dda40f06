"""Measures what each --patience costs scg and lm in test loss, and what it saves in epochs.

The data folder is that of scores.py, with auto_mpg/train.csv too. Each task trains an ensemble, so
that every member has its own initial weights and its own split. docs/ensembles.md has the results.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
import nnc  # noqa: E402

Values = NDArray[np.float64]

PATIENCES = [6, 10, 20, 30, 50, 100, 200]  # the last is the reference
EPOCHS = 1000
NET = """
    ensemble {members}
    input  x: ff({inputs}, shared = true)
    target t: ff(1, shared = true)
    hidden = x -> standardize -> dense(10, init = nguyen_widrow) -> tanh
    output y = hidden -> dense(1) -> unstandardize(like = t)
    train mse(y, t) with {optimizer}()
"""


def tasks(folder: Path) -> Iterator[tuple[str, Values, Values]]:
    cars = np.loadtxt(folder / "auto_mpg/train.csv", delimiter=",", skiprows=1)
    yield "Auto MPG", cars[:, :7], cars[:, 7]

    frames, lengths, speakers = (
        np.load(folder / f"vowels/train_{name}.npy") for name in ("x", "lengths", "y")
    )
    yield "Vowels", frames.sum(1) / lengths.reshape(-1, 1), speakers.ravel() % 2

    images, digits = (np.load(folder / f"mnist/train_{name}.npy")[::8] for name in "xy")
    blocks = images[:, 0, 4:24, 4:24].reshape(-1, 4, 5, 4, 5).mean((2, 4))
    yield "MNIST", blocks.reshape(-1, 16), digits.ravel() % 2

    random = np.random.default_rng(0)
    x = random.uniform(size=(400, 10))
    t = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    yield "Friedman 1", x, t + random.normal(size=400)

    x = random.uniform(-3, 3, (200, 1))
    yield "Sine", x, np.sin(3 * x) + 0.1 * random.normal(size=(200, 1))


def measure(source: str, x: Values, t: Values) -> tuple[Values, Values]:
    """Each member's test loss and epochs, by patience. Each run resumes the one before."""
    losses, epochs = [], []
    model = nnc.compile_text(source, device="cpu", threads=1)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "weights")
        for patience in PATIENCES:
            resume = path if path.exists() else None
            members = model.train(
                x, t, split="70/15/15", epochs=EPOCHS, patience=patience, output=path, resume=resume
            ).members
            losses.append([member.test_loss for member in members])
            epochs.append([member.epochs for member in members])
    return np.array(losses, float), np.array(epochs, float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--members", type=int, default=16)
    options = parser.parse_args()
    print("The geometric mean of test loss / the last column's, and the mean of the epochs")
    print("| Patience |", " | ".join(map(str, PATIENCES)), "|")
    for optimizer in "scg", "lm":
        for name, x, t in tasks(options.data):
            source = NET.format(members=options.members, inputs=x.shape[1], optimizer=optimizer)
            losses, epochs = measure(source, x, t)
            ratios = np.exp(np.log(losses / losses[-1]).mean(1))
            cells = [f"{r:.3f} ({e:.0f})" for r, e in zip(ratios, epochs.mean(1), strict=True)]
            print(f"| {optimizer}, {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
