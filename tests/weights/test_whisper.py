"""models/whisper.nn, at tiny sizes, on a file of the published form."""

import runpy

import numpy as np
import pytest
from decoders import HEADS, VOCABULARY, WIDTH, draw, split_heads, unit_length
from safetensors.numpy import save_file
from scipy.special import erf, softmax

import nnc as package
from helpers import ROOT

BANDS, FRAMES, POSITIONS = 6, 5, 9
SIZES = {"vocabulary": VOCABULARY, "width": WIDTH, "heads": HEADS, "layers": 1}
SIZES |= {"bands": BANDS, "frames": FRAMES, "positions": POSITIONS}
SPEECH = np.random.default_rng(0).normal(0, 0.1, FRAMES * 320 - 500).astype("f4")
SETTINGS = {
    "decoder_start_token_id": 1,
    "lang_to_id": {"<|en|>": 2},
    "task_to_id": {"transcribe": 3},
    "no_timestamps_token_id": 4,
    "eos_token_id": 0,
    "max_length": POSITIONS,
    "suppress_tokens": [0],
    "begin_suppress_tokens": [],
}


def shapes():
    layers = {"encoder.conv1": (WIDTH, BANDS, 3), "encoder.conv2": (WIDTH, WIDTH, 3)}
    for half, attentions in ("encoder", ["self"]), ("decoder", ["self", "encoder"]):
        block = {"final_layer_norm": (WIDTH,), "fc1": (4 * WIDTH, WIDTH), "fc2": (WIDTH, 4 * WIDTH)}
        for kind in attentions:
            block[f"{kind}_attn_layer_norm"] = (WIDTH,)
            block |= {f"{kind}_attn.{n}_proj": (WIDTH, WIDTH) for n in ("q", "k", "v", "out")}
        layers |= {f"{half}.layers.0.{name}": shape for name, shape in block.items()}
        layers[f"{half}.layer_norm"] = (WIDTH,)
    biases = {f"{name}.bias": shape[:1] for name, shape in layers.items() if "k_proj" not in name}
    layers["encoder.embed_positions"] = (FRAMES, WIDTH)
    layers["decoder.embed_positions"] = (POSITIONS, WIDTH)
    layers["decoder.embed_tokens"] = (VOCABULARY, WIDTH)
    return biases | {f"{name}.weight": shape for name, shape in layers.items()}


WEIGHTS = draw(shapes())


def log_mel(sound):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, 200, "reflect"), 400)[::160]
    power = abs(np.fft.rfft(frames[:-1] * np.hanning(401)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), BANDS + 2)
    edges = np.where(mels < 15, 200 * mels / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    triangles = np.lib.stride_tricks.sliding_window_view(edges, 3)
    bank = [np.interp(np.arange(201) * 40, at, [0, 2 / np.ptp(at), 0]) for at in triangles]
    level = np.log10(np.maximum(power @ np.transpose(bank), 1e-10))
    return (np.maximum(level, level.max() - 8) + 4) / 4


def dense(x, name):
    return x @ WEIGHTS[f"{name}.weight"].T + WEIGHTS.get(f"{name}.bias", 0)


def norm(x, name):
    x = unit_length(x - x.mean(-1, keepdims=True))
    return x * WEIGHTS[f"{name}.weight"] + WEIGHTS[f"{name}.bias"]


def gelu(x):
    return x / 2 * (1 + erf(x / np.sqrt(2)))


def convolve(x, name, stride):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(1, 1), (0, 0)]), 3, axis=0)
    sums = np.einsum("tck,fck->tf", windows[::stride], WEIGHTS[f"{name}.weight"])
    return gelu(sums + WEIGHTS[f"{name}.bias"])


def attention(x, name, memory=None, causal=False):
    x = norm(x, f"{name}_layer_norm")
    source = x if memory is None else memory
    q, k, v = (split_heads(dense(x if n == "q" else source, f"{name}.{n}_proj")) for n in "qkv")
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    seen = np.tri(*scores.shape[2:], dtype=bool) | (not causal)
    mixed = softmax(np.where(seen, scores, -np.inf), -1) @ v
    return dense(mixed.swapaxes(1, 2).reshape(x.shape), f"{name}.out_proj")


def half(x, name, memory=None):
    block = f"{name}.layers.0"
    x = (x + WEIGHTS[f"{name}.embed_positions.weight"][: len(x)])[None]
    x = x + attention(x, f"{block}.self_attn", causal=memory is not None)
    if memory is not None:
        x = x + attention(x, f"{block}.encoder_attn", memory)
    hidden = gelu(dense(norm(x, f"{block}.final_layer_norm"), f"{block}.fc1"))
    return norm(x + dense(hidden, f"{block}.fc2"), f"{name}.layer_norm")


def encode(sound):
    return half(
        convolve(convolve(log_mel(sound), "encoder.conv1", 1), "encoder.conv2", 2), "encoder"
    )


def decode(memory, tokens):
    table = WEIGHTS["decoder.embed_tokens.weight"].astype("f8")
    return half(table[tokens], "decoder", memory) @ table.T


@pytest.mark.slow_on_cuda
def test_the_entries_and_the_example(request, nnc, compile_model, device):
    published = {f"model.{name}": array for name, array in WEIGHTS.items()}
    save_file(published, nnc.folder / "model.safetensors")
    flags = [f"-D{name}={size}" for name, size in SIZES.items()]
    library = compile_model(ROOT / "models/whisper.nn", *flags, name="whisper").library
    if device == "cuda":
        request.getfixturevalue("driver")
    model = package.load(library, weights=nnc.folder / "model.safetensors", device=device)

    sound = np.pad(SPEECH, (0, 500))
    memory, tokens = encode(sound.astype("f8")), [1, 2, 3, 4]
    while len(tokens) < POSITIONS:
        tokens.append(1 + decode(memory, tokens)[0, -1, 1:].argmax())
    encoded = model.entry("encode")(sound.reshape(1, -1, 1))
    np.testing.assert_allclose(encoded, memory, atol=1e-5)
    logits = model.entry("decode")(encoded, np.array(tokens, "i4").reshape(1, -1, 1))
    np.testing.assert_allclose(logits, decode(memory, tokens), atol=1e-5)

    transcribe = runpy.run_path(ROOT / "models/transcribe.py")["transcribe"]
    assert transcribe(model, SPEECH, SETTINGS, "en") == tokens[4:]
    with pytest.raises(ValueError, match=r"longer than 0\.1 seconds"):
        transcribe(model, np.tile(SPEECH, 2), SETTINGS, "en")
