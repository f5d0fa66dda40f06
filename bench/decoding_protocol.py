"""What the decoding benchmark asks of nnc and of each peer."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workloads import Array

POSITION = 16  # of the first token that is timed
STEPS = 4  # tokens in one timing
REPEATS = 6  # of which the quickest counts
WINDOW = 512  # tokens for the perplexity; llama.cpp needs a multiple of 256


@dataclass(frozen=True)
class Job:
    published: Path  # the folder of the model as it was downloaded
    cache: Path  # for the peers' forms of it
    text: str
    tokens: list[int]  # the text's first WINDOW, or none if no perplexity is wanted

    @property
    def config(self) -> Any:
        return json.loads((self.published / "config.json").read_text())


@dataclass(frozen=True)
class Result:
    seconds: float  # of a token
    perplexity: float  # NaN if it was not measured

    @property
    def perplexity_text(self) -> str:
        return "" if np.isnan(self.perplexity) else f"{self.perplexity:.2f}"


def token_seconds(rewind: Callable[[], object], step: Callable[[int], object]) -> float:
    """On the wall clock, as llama-bench times. `step` is given each position in turn."""
    times = []
    for _ in range(REPEATS):
        rewind()
        start = time.perf_counter()
        for position in range(POSITION, POSITION + STEPS):
            step(position)
        times.append(time.perf_counter() - start)
    return min(times) / STEPS


def perplexity(predict: Callable[[list[int]], Array], tokens: list[int]) -> float:
    """`predict` gives a row of logits for each token."""
    if not tokens:
        return np.nan
    logits = predict(tokens[:-1])
    logits -= logits.max(1, keepdims=True)
    losses = np.log(np.exp(logits).sum(1)) - logits[range(len(logits)), tokens[1:]]
    return float(np.exp(losses.mean()))


def read_weights(job: Job) -> dict[str, Array]:
    from safetensors.torch import load_file

    tensors = load_file(job.published / "model.safetensors")
    return {name: tensor.float().numpy() for name, tensor in tensors.items()}


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        partial = path.with_suffix(".partial")
        write(partial)
        partial.rename(path)
    return path
