"""models/gpt2.nn and models/llama.nn, at tiny sizes, on files of the published forms."""

import subprocess
import sys

import numpy as np
import pytest
from decoders import VOCABULARY, Gpt2, Llama
from safetensors.numpy import save_file

from helpers import NNC, ROOT, ROUNDOFF, TIMEOUT, environment

TOKENS = np.random.default_rng(1).integers(0, VOCABULARY, (2, 7, 1), "i4")


@pytest.fixture(params=[Gpt2, Llama], ids=["gpt2", "llama"])
def decoder(request, nnc):
    decoder = request.param()
    save_file(decoder.published, nnc.folder / "model.safetensors")
    return decoder


def continuation(decoder, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(decoder.logits(np.reshape(tokens, (1, -1, 1)))[0, -1].argmax())
    return tokens[len(prompt) :]


def test_logits_and_generation_from_c(nnc, decoder, compile_model, device):
    name = decoder.source.stem
    model = compile_model(decoder.source, *decoder.flags, name=name)
    for flags in [], ["--stream", 1]:
        logits = model.run({"tokens": TOKENS}, "--weights", "model.safetensors", *flags)
        np.testing.assert_allclose(logits, decoder.logits(TOKENS), atol=1e-5)

    options = {"cwd": nnc.folder, "env": environment(device), "timeout": TIMEOUT, "text": True}
    sources = [ROOT / "models/generate.c", model.library]
    flags = ["-Wall", "-Wextra", "-Werror", "-I.", f"-D{name.upper()}", "-o", "generate"]
    subprocess.run(["cc", *flags, *sources], check=True, **options)
    printed = subprocess.check_output(["./generate", "model.safetensors", "5", "3", "1"], **options)
    assert list(map(int, printed.split())) == continuation(decoder, [3, 1], 5)


@pytest.mark.slow_on_cuda
def test_embedded_in_16_bits(decoder, compile_model):
    flags = "--precision", "bf16", "--weights", "model.safetensors", "--no-stream"
    logits = compile_model(decoder.source, *decoder.flags, *flags).run({"tokens": TOKENS})
    expected = decoder.logits(TOKENS)
    assert np.linalg.norm(logits - expected) < 4 * ROUNDOFF["bf16"] * np.linalg.norm(expected)


# Stands in for the package of that name. A token is a character's code.
TOKENIZERS = """
    from types import SimpleNamespace

    class Tokenizer:
        from_file = classmethod(lambda cls, path: cls())
        encode = lambda self, text, **_: SimpleNamespace(ids=[ord(text[0]), len(text)])
        decode = lambda self, ids: "".join(f"{token} " for token in ids)
        token_to_id = lambda self, token: 0
"""


def test_the_chat_example(nnc):
    decoder = Llama()
    save_file(decoder.published, nnc.folder / "model.safetensors")
    nnc.write("tokenizers.py", TOKENIZERS)
    paths = {"PYTHONPATH": f"{nnc.folder}:{ROOT / 'python'}", "NNC_COMPILER": str(NNC)}
    printed = subprocess.check_output(
        [sys.executable, ROOT / "models/chat.py", nnc.folder, "--tokens", "3", *decoder.flags],
        input="hello\n",
        env=environment() | paths,
        timeout=TIMEOUT,
        text=True,
    )
    turn = "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n"
    expected = continuation(decoder, [ord("<"), len(turn)], 3)
    assert [int(word) for word in printed.split() if word != ">"] == expected
