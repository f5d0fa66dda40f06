"""Decoding in llama.cpp, through its own llama-quantize, llama-bench and llama-perplexity."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
from decoding_protocol import POSITION, REPEATS, STEPS, WINDOW, Job, Result, cached, read_weights

# Its K-quants need rows that are a multiple of 256, which SmolLM2's are not.
VARIANTS = {"f32": ["F32"], "bf16": ["BF16", "F16"], "int8": ["Q8_0"], "int4": ["Q4_0", "IQ4_NL"]}


def _write_gguf(job: Job, path: Path) -> None:
    import gguf

    config, writer = job.config, gguf.GGUFWriter(path, "llama")
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = json.loads((job.published / "vocab.json").read_text())
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    gguf.SpecialVocab(job.published, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in read_weights(job).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # It rotates neighbouring features together, where transformers pairs a head's halves.
            halves = weight.reshape(-1, 2, head_size // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def _model_file(programs: Path, job: Job, variant: str) -> Path:
    exact = cached(job.cache / "F32.gguf", lambda path: _write_gguf(job, path))
    # As nnc does, it leaves the tied embedding 8 bits.
    embedding = ["--token-embedding-type", "Q8_0"] * (variant in VARIANTS["int4"])
    return cached(
        job.cache / f"{variant}.gguf",
        lambda path: _run(programs / "llama-quantize", *embedding, exact, path, variant, 1),
    )


def _perplexity(programs: Path, job: Job, model: Path) -> float:
    text = job.cache / "text.txt"
    text.write_text(job.text)
    # It adds half the stride to the context, and scores the last stride: here all but one token.
    window = ["--ctx-size", WINDOW // 2 + 1, "--ppl-stride", WINDOW - 1, "--chunks", 1]
    files = ["--model", model, "--file", text]
    printed = _run(programs / "llama-perplexity", *files, *window, "-b", WINDOW, "-t", 1)
    return float(re.findall(r"\[1\]([\d.]+)", printed)[0])


def measure(programs: Path, job: Job, variant: str) -> Result:
    """With or without its flash attention, whichever is quicker."""
    model = _model_file(programs, job, variant)
    sizes = ["--n-prompt", 0, "--n-depth", POSITION, "--n-gen", STEPS, "--repetitions", REPEATS]
    printed = _run(
        programs / "llama-bench", "-m", model, "-t", 1, "-fa", "0,1", "-o", "json", *sizes
    )
    nanoseconds = min(min(setting["samples_ns"]) for setting in json.loads(printed))
    score = _perplexity(programs, job, model) if job.tokens else np.nan
    return Result(nanoseconds / 1e9 / STEPS, score)
