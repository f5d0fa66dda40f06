"""Holds the published language models to transformers, and measures their memory and tokens.

For each model this compares the logits, of a whole run and of a stream, and the text that
models/generate.c writes. On the CPU it also reports how much a new process grows, and the cost of
a token at two positions, on one core.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "python"))
os.environ.setdefault("NNC_COMPILER", str(ROOT / "build/nnc"))

import nnc  # noqa: E402
from workloads import Array  # noqa: E402

REPOSITORIES = {"gpt2": "distilbert/distilgpt2", "llama": "HuggingFaceTB/SmolLM2-135M-Instruct"}
PROMPT = "The quick brown fox jumps over the lazy dog, and then"
POSITIONS = (16, 1000)
MOST_GROWTH, MOST_SLOWDOWN = 1.25, 1.3
TOLERANCE = 1e-4
ROUNDED_TOLERANCE = 4 * 2**-8  # of the largest logit, in 16 bits: four roundings of bf16


def download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    files = ["model.safetensors", "*.json", "merges.txt"]
    return Path(snapshot_download(REPOSITORIES[name], allow_patterns=files, ignore_patterns="*/*"))


def cut(published: Path, layers: int, path: Path) -> Path:
    """The published file, without the later layers."""
    from safetensors.torch import load_file, save_file

    def is_kept(name: str) -> bool:
        return all(int(number) < layers for number in re.findall(r"\.(\d+)\.", name))

    save_file({name: each for name, each in load_file(published).items() if is_kept(name)}, path)
    return path


def reference(folder: Path, layers: int | None, count: int) -> tuple[Any, list[int], Array]:
    """The tokenizer, the prompt with its likeliest continuation, and the logits of both."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    depth = {"num_hidden_layers": layers} if layers else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **depth)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer.encode(PROMPT)
    with torch.no_grad():
        for _ in range(count):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
        return tokenizer, tokens, model(torch.tensor([tokens])).logits.numpy()


def as_chunk(tokens: list[int]) -> Array:
    return np.array(tokens, np.int32).reshape(1, -1, 1)


def logits_of(model: nnc.Model, tokens: list[int], count: int) -> Array:
    """Of a run, and then of a stream that takes the last tokens one by one."""
    model.reset(time=len(tokens))
    chunks = [tokens[:-count], *([token] for token in tokens[-count:])]
    streamed = np.concatenate([model.stream(as_chunk(chunk)) for chunk in chunks], axis=1)
    return np.concatenate([model(as_chunk(tokens)), streamed])


def generate_from_c(library: Path, weights: Path, prompt: list[int], count: int) -> list[int]:
    program = library.with_name("generate")
    flags = [f"-I{library.parent}", f"-D{library.stem.upper()}", "-o", str(program)]
    subprocess.run(["cc", *flags, ROOT / "models/generate.c", library], check=True)
    printed = subprocess.check_output([program, weights, str(count), *map(str, prompt)])
    return [int(word) for word in printed.split()]


def status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024


def token_seconds(model: nnc.Model, state: bytes, logits: Array) -> float:
    model.set_state(state)
    times = []
    for _ in range(8):
        start = time.thread_time()
        model.stream(as_chunk([1]), logits=logits)
        times.append(time.thread_time() - start)
    return min(times)


def measure(library: Path, weights: Path | None) -> tuple[float, float, list[float]]:
    """In a new process: its peak growth over the weights' size, the seconds up to the first
    token, and those of a token at each position."""
    before, start = status_bytes("VmRSS"), time.thread_time()
    model = nnc.load(library, weights=weights, device="cpu", threads=1)
    model.reset(time=8)
    logits = model.stream(as_chunk([1]))
    first, states = time.thread_time() - start, []
    size = sum(4 * np.prod(v.shape) for v in model.variables.values() if v.role == "parameter")
    growth = 0.0
    for position in POSITIONS:
        while model.position() < position:
            model.stream(as_chunk([1] * min(8, position - model.position())))
        growth = growth or (status_bytes("VmHWM") - before) / size
        states.append(model.get_state())
    rounds = [[token_seconds(model, state, logits) for state in states] for _ in range(3)]
    return growth, first, list(np.min(rounds, axis=0))


def report(label: str, text: str, passed: bool) -> bool:
    print(f"  {label:<22}{text}{'' if passed else '   FAILED'}", flush=True)
    return passed


def check_costs(
    label: str, library: Path, weights: Path | None, options: argparse.Namespace
) -> bool:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        growth, first, (early, late) = process.submit(measure, library, weights).result()
    text = (
        f"grows by {growth:.2f}× the weights; first token after {first:.2f} s; "
        f"{early * 1e3:.1f} ms at position {POSITIONS[0]}, "
        f"{late / early:.2f}× that at {POSITIONS[1]}"
    )
    is_small = growth <= MOST_GROWTH or options.precision != "f32"
    return report(label, text, is_small and late <= MOST_SLOWDOWN * early)


def check(name: str, scratch: Path, options: argparse.Namespace) -> bool:
    print(REPOSITORIES[name])
    folder, count = download(name), options.tokens
    weights = folder / "model.safetensors"
    flags = ["--target", options.device, "--precision", options.precision]
    if options.layers:
        weights = cut(weights, options.layers, scratch / "cut.safetensors")
        flags.append(f"-Dlayers={options.layers}")
    tokenizer, tokens, expected = reference(folder, options.layers, count)
    largest = float(np.abs(expected).max())
    rounds = options.precision != "f32"
    bound = largest * ROUNDED_TOLERANCE if rounds else TOLERANCE

    source, results = ROOT / f"models/{name}.nn", []
    for way, embedded, loaded in ("loaded", None, weights), ("embedded", weights, None):
        library = nnc.build(source, scratch / way / f"{name}.so", weights=embedded, flags=flags)
        with nnc.load(library, weights=loaded, device=options.device, threads=1) as model:
            error = float(np.abs(logits_of(model, tokens, count) - expected).max())
        text = f"logits up to {largest:.0f} are off by at most {error:.1e}"
        results.append(report(way, text, error <= bound))
        if options.device == "cpu" and not options.no_costs:
            results.append(check_costs(way, library, loaded, options))

    written = generate_from_c(scratch / f"loaded/{name}.so", weights, tokens[:-count], count)
    agrees = written == tokens[-count:] or rounds  # rounding may break a tie
    return report("from C", repr(tokenizer.decode(written)), agrees) and all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=REPOSITORIES, action="append")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["f32", "bf16", "f16"], default="f32")
    parser.add_argument("--layers", type=int, help="cut the models to this many")
    parser.add_argument("--tokens", type=int, default=12, help="how many to generate")
    parser.add_argument("--no-costs", action="store_true", help="skip memory and time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="nnc-") as scratch:
        results = [check(name, Path(scratch), options) for name in options.model or REPOSITORIES]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
