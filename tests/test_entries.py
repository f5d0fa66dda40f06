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
    assert "does not stream" in nnc.error(*command, "generate", "--stream", 1, status=2)
