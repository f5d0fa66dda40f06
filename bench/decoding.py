"""Times SmolLM2-135M's decoding on one core in nnc, ONNX Runtime and llama.cpp, with perplexities.

A token reads every weight once, so nnc's time is also given as a share of the core's read
bandwidth. That varies with the machine's other work, so the two take turns and the medians count.
The peers' forms of the model, about 3 GB, are made once and kept in --cache.
conda-forge builds llama.cpp without AVX, so also compare with a build for the processor.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import decoding_llama_cpp
import decoding_onnxruntime
import numpy as np
from decoding_protocol import POSITION, WINDOW, Job, Result, perplexity, token_seconds
from language_models import ROOT, as_chunk, download

import nnc  # which the module above has put on the path

# The flags, and the bits of a weight in the embedding and elsewhere, with its share of a block's.
FORMS = {
    "f32": ([], 32, 32.0),
    "bf16": (["--precision", "bf16"], 16, 16.0),
    "int8": (["--quantize", "int8"], 8, 8.0),
    "int4": (["--quantize", "int4"], 8, 5.25),
}
TURNS = 7


class Peer(NamedTuple):
    name: str
    variants: dict[str, list[str]]  # of the model, by nnc's form
    measure: Callable[[Job, str], Result]


def choose_peers(options: argparse.Namespace) -> list[Peer]:
    if options.no_peers:
        return []
    peers = [Peer("ONNX Runtime", decoding_onnxruntime.VARIANTS, decoding_onnxruntime.measure)]
    for folder in options.llama_cpp or [None]:
        program = shutil.which("llama-bench", path=folder and folder / "bin")
        if not program:
            raise SystemExit(f"llama-bench is not in {folder / 'bin' if folder else 'the PATH'}")
        name = f"llama.cpp in {folder.name}" if folder else "llama.cpp"
        measure_it = partial(decoding_llama_cpp.measure, Path(program).parent)
        peers.append(Peer(name, decoding_llama_cpp.VARIANTS, measure_it))
    return peers


def read_bandwidth() -> float:
    with tempfile.TemporaryDirectory(prefix="nnc-") as scratch:
        program = Path(scratch, "read_bandwidth")
        subprocess.run(["cc", "-O2", ROOT / "bench/read_bandwidth.c", "-o", program], check=True)
        return float(subprocess.check_output([program]))


def weight_bytes(job: Job, form: str) -> float:
    from safetensors import safe_open

    with safe_open(job.published / "model.safetensors", "numpy") as file:
        shapes = [file.get_slice(name).get_shape() for name in file.keys()]  # noqa: SIM118
    *others, embedding = sorted(int(np.prod(shape)) for shape in shapes if len(shape) == 2)
    _, embedding_bits, bits = FORMS[form]
    return (embedding * embedding_bits + sum(others) * bits) / 8


def measure(job: Job, form: str) -> tuple[Result, float, float]:
    """Also returns the bandwidth, and nnc's share of it."""
    flags, weights = FORMS[form][0], job.published / "model.safetensors"
    model = nnc.compile(
        ROOT / "models/llama.nn", flags=flags, weights=weights, device="cpu", threads=1
    )
    model.reset(time=1)
    token = as_chunk([1])
    for _ in range(POSITION):
        logits = model.stream(token)
    state = model.get_state()
    rewind, step = partial(model.set_state, state), lambda _: model.stream(token, logits=logits)
    turns = [(read_bandwidth(), token_seconds(rewind, step)) for _ in range(TURNS)]
    shares = [weight_bytes(job, form) / seconds / bandwidth for bandwidth, seconds in turns]
    bandwidth, seconds = np.median(turns, 0)
    quality = perplexity(lambda tokens: model(as_chunk(tokens))[0], job.tokens)
    return Result(seconds, quality), bandwidth, float(np.median(shares))


def make_job(options: argparse.Namespace) -> Job:
    from tokenizers import Tokenizer

    published = download("llama")
    text = options.text.read_text() if options.text else topics["objects"] + topics["execmodel"]
    text = " ".join(text.split())
    tokens = Tokenizer.from_file(str(published / "tokenizer.json")).encode(text).ids
    if len(tokens) < 2 * WINDOW:
        raise SystemExit(f"llama-perplexity needs a text of at least {2 * WINDOW} tokens")
    options.cache.mkdir(parents=True, exist_ok=True)
    return Job(published, options.cache, text, [] if options.no_perplexity else tokens[:WINDOW])


def main() -> None:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--form", choices=FORMS, action="append", help="otherwise all but f32")
    parser.add_argument("--llama-cpp", type=Path, action="append", help="a folder with its bin/")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--text", type=Path, help="otherwise two chapters of Python's reference")
    parser.add_argument("--no-perplexity", action="store_true")
    parser.add_argument("--cache", type=Path, default=caches / "nnc-decoding")
    options = parser.parse_args()
    peers, job = choose_peers(options), make_job(options)

    @cache
    def in_new_process(function: Callable[[Job, str], Any], variant: str) -> Any:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(function, job, variant).result()

    print("| Form | Program | ms a token | Perplexity | Of the bandwidth | nnc's lead |")
    print("|---|---|---|---|---|---|")
    for form in options.form or ["bf16", "int8", "int4"]:
        own, bandwidth, share = in_new_process(measure, form)
        figures = f"{own.seconds * 1e3:.2f} | {own.perplexity_text}"
        print(f"| {form} | nnc | {figures} | {share:.0%} of {bandwidth / 1e9:.1f} GB/s | |")
        for peer in peers:
            for variant in peer.variants[form]:
                other = in_new_process(peer.measure, variant)
                figures = f"{other.seconds * 1e3:.2f} | {other.perplexity_text}"
                lead = other.seconds / own.seconds
                print(f"| | {peer.name}, {variant} | {figures} | | {lead:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
