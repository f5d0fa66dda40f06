"""Sounds as data: encodings, padding and masks, rates, and writing."""

import json
import wave

import numpy as np
import pytest
from media import wav

from helpers import Model, Nnc

TONE = np.int16(256 * np.round(100 * np.sin(np.arange(50) / 3)))
MASKED = """
    input audio: rnn(1)
    input lengths: ff(1, dtype = i32)
    target word: ff(1, dtype = i32)
    present = mask(audio, lengths)
    output echo = present / 2
    output loudness = abs(present) -> global_avgpool
    output probs = (loudness - 0.3) -> dense(2) -> softmax
    train cross_entropy(probs, word) with adam(lr = 0.3)
"""


@pytest.fixture(scope="module")
def masked_library(tmp_path_factory):
    return Nnc(tmp_path_factory.mktemp("masked")).compile(MASKED, "-O0").library


@pytest.fixture
def masked(nnc, masked_library):
    return Model(nnc, masked_library, "cpu")


def write_words(nnc, folder="words", rate=8000):
    for length in range(20, 50, 5):
        nnc.write(f"{folder}/loud/{length}.wav", wav(TONE[:length], rate))
        nnc.write(f"{folder}/soft/{length}.WAV", wav(TONE[:length] // 8, rate))


def test_each_encoding_and_length_gives_what_the_sound_gives_alone(nnc, masked):
    files = [
        TONE,
        np.int32(TONE[:40]) << 16,
        np.float32(TONE[:30] / 32768),
        np.uint8(TONE[:20] // 256 + 128),
        np.column_stack([TONE[:10] + 256, TONE[:10] - 256]),
    ]
    for number, frames in enumerate(files):
        nnc.write(f"in/{number}.wav", wav(frames))
    nnc.write("in/cover.jpg", b"junk")
    for flags in [], ["--batch", "2"], ["--stream", "7"]:
        masked.command("run", "--input", "in", "--output", "loudness=l.npy", *flags)
        alone = [np.abs(TONE[: len(frames)] / 32768).mean() for frames in files]
        assert np.allclose(np.load(nnc.folder / "l.npy")[:, 0], alone)


def test_sounds_are_written_without_their_padding(nnc, masked):
    write_words(nnc, rate=11025)
    masked.command("run", "--input", "words", "--output", "echo=out/")
    with wave.open(str(nnc.folder / "out/loud/25.wav")) as sound:
        assert (sound.getframerate(), sound.getnchannels()) == (11025, 1)
        assert np.array_equal(np.frombuffer(sound.readframes(99), "<i2"), TONE[:25] // 2)
    arrays = masked.bind("--input", {"audio": np.zeros((1, 9, 1)), "lengths": np.array([9])})
    assert (
        "give --rate" in masked.command("run", *arrays, "--output", "echo=a.wav", status=2).stderr
    )
    masked.command("run", *arrays, "--output", "echo=a.wav", "--rate", "44100")
    with wave.open(str(nnc.folder / "a.wav")) as sound:
        assert (sound.getframerate(), sound.getnframes()) == (44100, 9)


def test_the_weights_remember_the_rate(nnc, masked):
    write_words(nnc)
    nnc.write("held/loud/long.wav", wav(np.tile(TONE, 3)))
    nnc.write("held/soft/short.wav", wav(TONE[:12] // 8))
    train = "train", "--data", "words", "--validation", "held", "--epochs", "30"
    assert "audio: 12 sounds, at 8000 Hz" in masked.command(*train, "-o", "w.safetensors").stdout
    weights = "--weights", "w.safetensors"
    assert (
        json.loads(masked.command("evaluate", *weights, "--data", "held", "--json").stdout)[
            "accuracy"
        ]
        == 1
    )
    assert (
        ",soft,"
        in masked.command("run", *weights, "--input", "held/soft/short.wav", "--classes").stdout
    )
    nnc.write("fast.wav", wav(TONE, 16000))
    message = masked.command("run", *weights, "--input", "fast.wav", status=1).stderr
    assert "fast.wav is at 16000 Hz, but the weights were trained at 8000 Hz" in message


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (wav(TONE, 44100), " is at 44100 Hz, but the other sounds are at 8000 Hz"),
        (wav(TONE)[:-30], ": the sound is damaged (the file is cut short)"),
        (wav(TONE).replace(b"fmt ", b"what"), ": the sound is damaged"),
        (b"ID3", ": it is not a WAV sound"),
        (wav(np.float32([0, np.nan])), ": the sound holds NaN"),
    ],
    ids=range(5),
)
def test_a_faulty_sound_is_named_before_training(nnc, masked, contents, expected):
    write_words(nnc)
    nnc.write("words/loud/0.wav", contents)
    done = masked.command("train", "--data", "words", "-o", "w.safetensors", status=1)
    assert f"words/loud/0.wav{expected}" in done.stderr and done.stdout == ""


def test_without_a_mask_only_a_fixed_length_is_padded(nnc):
    source = (
        "input x: rnn(2)\ninput fixed: rnn(1, time = 30)\noutput a = x * 1\noutput b = fixed * 1"
    )
    model = nnc.compile(source, "-O0")
    nnc.write("short.wav", wav(TONE[:20]))
    nnc.write("long.wav", wav(TONE))
    model.command(
        "run", "--input", "x=long.wav", "fixed=short.wav", "--output", "a=a.npy", "b=b.npy"
    )
    assert np.array_equal(np.load(nnc.folder / "a.npy")[0].T * 32768, [TONE, TONE])
    assert np.array_equal(np.load(nnc.folder / "b.npy").ravel() * 32768, [*TONE[:20], *[0] * 10])
    message = nnc.error("run", model.library, "--input", "x=long.wav", "fixed=long.wav")
    assert "long.wav has 50 steps, but 'fixed' takes at most 30" in message
    message = nnc.error("run", model.library, "--input", "x=.", "fixed=.")
    assert "the model does not mask 'x'" in message and "mask(x, lengths)" in message
