"""Times SmolLM2-135M's decoding on one core in each form of its weights, with its perplexity.

A token reads every weight once, so its time is also given as a share of the core's read bandwidth.
"""

import argparse
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from language_models import ROOT, as_chunk, download, status_bytes, token_seconds

import nnc  # which the module above has put on the path

# The flags, and the bits of a weight in the embedding and elsewhere, with its share of a block's.
FORMS = {
    "f32": ([], 32, 32.0),
    "bf16": (["--precision", "bf16"], 16, 16.0),
    "int8": (["--quantize", "int8"], 8, 8.0),
    "int4": (["--quantize", "int4"], 8, 5.25),
}
POSITION = 16
WINDOW = 512


def read_bandwidth(scratch: Path) -> float:
    program = scratch / "read_bandwidth"
    subprocess.run(["cc", "-O2", ROOT / "bench/read_bandwidth.c", "-o", program], check=True)
    return float(subprocess.check_output([program]))


def perplexity(model: nnc.Model, tokens: list[int]) -> float:
    losses = []
    for start in range(0, len(tokens) - 1, WINDOW):
        window = tokens[start : start + WINDOW + 1]
        logits = model(as_chunk(window[:-1]))[0]
        logits -= logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[range(len(logits)), window[1:]])
    return float(np.exp(np.concatenate(losses).mean()))


def measure(library: Path, weights: Path, tokens: list[int]) -> tuple[int, int, int, float, float]:
    """In a new process: the weights in all matrices and in the embedding, its growth, a token's
    seconds, and the perplexity."""
    before = status_bytes("VmRSS")
    model = nnc.load(library, weights=weights, device="cpu", threads=1)
    counts = [int(np.prod(v.shape)) for v in model.variables.values() if len(v.shape) == 2]
    model.reset(time=1)
    for _ in range(POSITION):
        logits = model.stream(as_chunk([1]))
    growth, state = status_bytes("VmRSS") - before, model.get_state()
    seconds = min(token_seconds(model, state, logits) for _ in range(4))
    score = perplexity(model, tokens) if tokens else np.nan
    return sum(counts), max(counts), growth, seconds, score


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--form", choices=FORMS, action="append")
    parser.add_argument("--text", type=Path, help="otherwise two chapters of Python's reference")
    parser.add_argument("--tokens", type=int, default=513, help="of the text, for the perplexity")
    options = parser.parse_args()
    folder = download("llama")
    text = options.text.read_text() if options.text else topics["objects"] + topics["execmodel"]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = tokenizer.encode(" ".join(text.split())).ids[: options.tokens]
    with tempfile.TemporaryDirectory(prefix="nnc-") as name:
        bandwidth = read_bandwidth(Path(name))
        print(
            f"One core reads {bandwidth / 1e9:.1f} GB/s. The perplexity is of {len(tokens)} tokens."
        )
        print("form  weights, MB  process, MB  ms a token  of bandwidth  perplexity")
        for form in options.form or FORMS:
            flags, table_bits, bits = FORMS[form]
            path = Path(name) / form / "llama.so"
            library = nnc.build(ROOT / "models/llama.nn", path, flags=["--target", "cpu", *flags])
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                job = process.submit(measure, library, folder / "model.safetensors", tokens)
                count, table, growth, seconds, score = job.result()
            size = (table * table_bits + (count - table) * bits) / 8
            print(
                f"{form:<4}{size / 1e6:13.0f}{growth / 1e6:13.0f}{seconds * 1e3:12.2f}"
                f"{size / seconds / bandwidth:14.0%}{score:12.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
