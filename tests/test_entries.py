"""`entry NAME = [outputs]` gives a further call on the same weights."""

import numpy as np
import pytest

import nnc as package

SOURCE = """
    size steps
    input  image: ff(4)
    input  noise: rnn(2, time = steps)
    target truth: ff(2)
    def head(z) = z -> dense(2, name = "last") -> tanh
    entry = image -> dense(3) -> batchnorm
    output code = entry -> dense(2)
    output seen = code -> head(name = "head")
    output made = noise -> conv1d(2, 3) -> global_avgpool -> head(name = "head")
    entry code = [seen, code]
    entry generate = [made]
    train mse(seen + made, truth) with sgd(lr = 0.5)
"""
RANDOM = np.random.default_rng(0)
IMAGE, NOISE, TRUTH = (RANDOM.random(shape, "f4") for shape in [(5, 4), (5, 6, 2), (5, 2)])


@pytest.mark.parametrize("ensemble", ["", "ensemble 2"])
def test_an_entry_gives_what_the_whole_model_does(request, nnc, compile_model, device, ensemble):
    compile_model(SOURCE + ensemble, name="pair")
    if device == "cuda":
        request.getfixturevalue("driver")
    model = package.load(nnc.folder / "pair.so", device=device)
    image, noise, truth = (np.stack([x, -x]) if ensemble else x for x in (IMAGE, NOISE, TRUTH))
    assert model.entries == ("code", "generate")
    for _ in "initial", "trained":
        code, seen = model.entry("code")(image)
        made = model.entry("generate")(noise=noise)
        np.testing.assert_allclose((code, seen, made), model(image, noise), atol=1e-6)
        model.train_step(image, noise, truth)
    with pytest.raises(package.SizeError, match="at least 3"):
        model.entry("generate")(noise[..., :2, :])
    with pytest.raises(package.ArgumentError, match="'noise' is unknown; code_run takes image"):
        model.entry("code")(image, noise=noise)
    with pytest.raises(package.ArgumentError, match="has no entry 'run'"):
        model.entry("run")


def test_the_command_runs_an_entry(nnc):
    nnc(nnc.write("pair.nn", SOURCE), "-o", "pair.so", "--target", "cpu", "--no-train")
    np.save(nnc.folder / "noise.npy", NOISE)
    command = "run", "pair.so", "--input", "noise.npy", "--entry"
    nnc(*command, "generate", "--batch", 2, "--output", "made.npy")
    whole = package.load(nnc.folder / "pair.so").run(IMAGE, NOISE)
    np.testing.assert_allclose(np.load(nnc.folder / "made.npy"), whole["made"], atol=1e-6)
    assert "it has code, generate" in nnc.error(*command, "decode", status=2)


TRANSLATOR = """
    size  words
    input source: rnn(3, time = words)
    input memory: rnn(4, time = words)
    input prefix: rnn(2)
    output encoded = source -> gru(2, bidirectional = true)
    output next = prefix -> gru(4) -> attention(2, context = memory)
    entry encode = [encoded]
    entry decode = [next]
"""


@pytest.mark.slow_on_cuda
def test_an_entry_streams_where_the_whole_model_cannot(request, nnc, compile_model, device):
    compile_model(TRANSLATOR, name="translator")
    if device == "cuda":
        request.getfixturevalue("driver")
    model = package.load(nnc.folder / "translator.so", device=device)
    memory, prefix = RANDOM.random((2, 3, 4), "f4"), RANDOM.random((2, 5, 2), "f4")
    whole = model.entry("decode")(memory, prefix)
    model.reset(batch=2, words_size=3, time=3)
    chunks = [model.stream(memory, chunk) for chunk in np.split(prefix, [3, 4], axis=1)]
    np.testing.assert_allclose(np.concatenate(chunks, axis=1), whole, atol=1e-6)

    np.savez(nnc.folder / "data.npz", memory=memory, prefix=prefix)
    command = "run", "translator.so", "--device", device, "--input", "data.npz", "--stream", 2
    for entry in [], ["--entry", "decode"]:
        nnc(*command, *entry, "--output", "next.npy", device=device)
        np.testing.assert_allclose(np.load(nnc.folder / "next.npy"), whole, atol=1e-6)
    assert "the entry 'encode' does not stream" in nnc.error(
        *command, "--entry", "encode", status=2, device=device
    )
