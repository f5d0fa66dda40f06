"""Inputs, targets and outputs of 8 and 16 bits."""

import platform
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from media import png, read_png, wav
from ml_dtypes import bfloat16
from onnx_graphs import evaluate, normal, parse, save

import nnc as package
from helpers import ARCH, NNC, environment

INTEGERS = {"u8": np.uint8, "i8": np.int8, "u16": np.uint16, "i16": np.int16}
HALVES = {"f16": np.float16, "bf16": bfloat16}
TYPES = INTEGERS | HALVES
WIDTH = 37  # some whole vectors, and a part of one
CONVERSIONS = f"input x: ff({WIDTH})\n" + "".join(
    f"""input {name}_in: ff({WIDTH}, dtype = {name})
    output {name}_wide = {name}_in * 1
    output {name}_out: ff({WIDTH}, dtype = {name}) = x
    """
    for name in TYPES
)
CAMERA = """
    input frame: cnn(3, dtype = u8, layout = channels_last)
    output picture: cnn(3, dtype = u8, layout = channels_last) = 255 - frame
    output score: ff(4, dtype = f16) = frame / 255 -> conv2d(4, 3) -> global_avgpool
"""
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 3), np.uint8)


@pytest.fixture
def load(device, request, monkeypatch):
    """load(source or path, *flags) gives a model in Python, on each device in turn."""
    monkeypatch.setenv("NNC_COMPILER", str(NNC))
    monkeypatch.delenv("CFLAGS", raising=False)  # Python cannot load a sanitized library
    if device == "cuda":
        request.getfixturevalue("driver")

    def load(source, *flags):
        compile = package.compile_text if isinstance(source, str) else package.compile
        arch = ["--arch", ARCH] if device == "cuda" else []
        return compile(source, device=device, flags=[*flags, *arch])

    return load


def in_rows(values):
    return np.resize(values, (-(-len(values) // WIDTH), WIDTH))


def narrowed(values, dtype):
    if dtype in INTEGERS.values():
        return np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    with np.errstate(over="ignore"):
        return values.astype(dtype)


@pytest.mark.parametrize(
    "flags",
    [[], *(pytest.param(f, marks=pytest.mark.slow) for f in (["-O0"], ["--precision", "f64"]))],
    ids=" ".join,
)
def test_each_type_is_converted_as_numpy_does(load, flags):
    model = load(CONVERSIONS, *flags)
    edges = [0, 1, 0x3FF, 0x400, 0x7BFF, 0x7C00, 0x7C01, 0x7F7F, 0x7F80, 0x7FFF, 0x8000, 0xFFFF]
    bits = in_rows(np.uint16([*edges, *range(0, 1 << 16, 29)]))
    given = {n: bits.astype(t) if n in INTEGERS else bits.view(t) for n, t in TYPES.items()}
    given["bf16"] = np.where(bits & 0x7F80, bits, 0).view(bfloat16)  # kernels flush subnormals
    ties = [0.5, 1.5, 2.5, 254.5, 255.5, 2049, 2051, 257, 259, 65519, 65520, 2**-25, 3 * 2**-25]
    spread = normal(bits.size) * np.exp(6 * normal(bits.size, seed=1))
    x = np.float32([*ties, *np.negative(ties), np.inf, -np.inf, 3.4e38, *spread])
    x = x[: bits.size].reshape(bits.shape)
    results = model.run(x, *given.values())
    for name, dtype in TYPES.items():
        assert results[f"{name}_out"].dtype == dtype
        assert results[f"{name}_out"].tobytes() == narrowed(x, dtype).tobytes(), name
        np.testing.assert_array_equal(results[f"{name}_wide"], given[name].astype(np.float32))

    x[1, 2] = np.nan
    with pytest.raises(package.DataError, match="NaN, which [ui]\\d+ cannot hold"):
        model.run(x, *given.values())
    with pytest.raises(package.DataError, match="u8_in holds 256, which uint8 cannot"):
        model.run(x, np.full(x.shape, 256), *list(given.values())[1:])


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86 processor")
@pytest.mark.parametrize("device", ["cpu"])
def test_conversions_need_no_instructions_of_their_own(load):
    test_each_type_is_converted_as_numpy_does(load, ["--cpu", "x86-64"])


def test_a_frame_from_c_and_the_command(nnc, compile_model, device):
    model = compile_model(CAMERA)
    assert "u8 [batch, " in (nnc.folder / "model.h").read_text()
    results = model.run({"frame": FRAMES}, outputs=["picture", "score"])
    assert (results["picture"].dtype, results["score"].dtype) == (np.uint8, np.float16)
    np.testing.assert_array_equal(results["picture"], 255 - FRAMES)

    program = """
        #include "model.h"
        #include <stdio.h>
        int main(void)
        {
            uint8_t frames[1 + 210], pictures[1 + 210];
            uint16_t scores[8];
            model_model *model;
            if (fread(frames + 1, 210, 1, stdin) != 1 || model_create(&model, NULL) ||
                model_run(model, 2, 5, 7, frames + 1, pictures + 1, scores))
                return 1;
            fwrite(pictures + 1, 210, 1, stdout);
            fwrite(scores, sizeof scores, 1, stdout);
            model_destroy(model);
        }
    """
    caller = nnc.folder / "caller"
    cc = ["cc", "-Wall", "-Werror", nnc.write("caller.c", program), model.library, "-o", caller]
    subprocess.run(cc, check=True)
    written = subprocess.check_output([caller], input=FRAMES.tobytes(), env=environment(device))
    assert written == results["picture"].tobytes() + results["score"].tobytes()

    wide = FRAMES.astype(np.int32)
    wide[1, 0, 0, 0] = 256
    refused = model.command("run", *model.bind("--input", {"frame": wide}), status=1)
    assert "256" in refused.stderr


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*widened")
def test_an_export_has_the_types_and_so_has_its_import(nnc, load):
    original = load(CAMERA, "-O0")
    original.save(nnc.folder / "weights.safetensors")
    nnc(nnc.write("camera.nn", CAMERA), "--weights", "weights.safetensors", "-o", "camera.onnx")
    path = nnc.folder / "camera.onnx"
    onnx.checker.check_model(path, full_check=True)
    exported = onnxruntime.InferenceSession(path).run(None, {"frame": FRAMES})
    for results in exported, load(path, "--keep-types", "-O0")(FRAMES):
        for found, expected in zip(results, original(FRAMES), strict=True):
            np.testing.assert_allclose(found, expected, rtol=2**-10, strict=True)


@pytest.mark.filterwarnings("ignore:.*widened")
def test_onnx_types_are_widened_unless_they_are_kept(nnc, load):
    text = """(uint8[N, 9] levels, int16[N, 9] sound, float16[N, 9] x) =>
        (uint8[N, 9] twice, int16[N, 9] same, float16[N, 16] y) {
        twice = Add(levels, levels)  same = Identity(sound)  y = MatMul(x, w) }"""
    w = np.float16(normal(9, 16))
    path = save(nnc, parse(text, w=w))
    levels, x = FRAMES.reshape(-1)[:27].reshape(3, 9), np.float16(normal(3, 9))
    sound = levels.astype(np.int16) * -100
    for flags, types in ([], "int32 int32 float32"), (["--keep-types"], "uint8 int16 float16"):
        twice, same, y = results = load(path, *flags)(levels, sound, x)
        assert [result.dtype.name for result in results] == types.split()
        np.testing.assert_array_equal(twice, levels + levels)
        np.testing.assert_array_equal(same, sound)
        np.testing.assert_allclose(y, np.float32(x) @ np.float32(w), rtol=2**-11, atol=1e-5)


@pytest.mark.slow
def test_integer_products_read_the_callers_bytes(nnc, load):
    text = """(uint8[N, 30] a, uint8[N, 3, 5, 7] image) => (int32[N, 16] y, int32[N, 16, 3, 5] z) {
        y = MatMulInteger(a, w)  z = ConvInteger(image, filters) }"""
    inputs = {"a": FRAMES.reshape(7, 30)[:2], "image": FRAMES.reshape(2, 3, 5, 7)}
    model = parse(
        text, w=np.int8(normal(30, 16) * 30), filters=np.uint8(abs(normal(16, 3, 3, 3)) * 30)
    )
    found = load(save(nnc, model), "--keep-types").run(**inputs)
    np.testing.assert_equal(found, evaluate(model, inputs))


@pytest.mark.slow
def test_training_and_streams_give_the_bits_of_wide_types(load):
    source = """
        input sound: rnn(2, dtype = i16)
        input hint: rnn(2, dtype = f16, gradient = true)
        target label: rnn(1, dtype = u8)
        scores = standardize(sound) + hint -> conv1d(3, 2, padding = causal)
        output y: rnn(3, dtype = f16) = scores
        train cross_entropy(scores, label, logits = true) with sgd(lr = 0.1)
    """
    wide = source.replace(", dtype = f16", "").replace(", dtype = i16", "").replace("u8", "i32")
    sound, hint = np.int16(normal(4, 6, 2) * 8000), np.float16(normal(4, 6, 2, seed=1))
    label = np.uint8(np.arange(24).reshape(4, 6, 1) % 3)
    seen = []
    for model in load(source), load(wide):
        model.train(sound, hint, label, epochs=2, batch=2)
        loss, gradients = model.gradient(sound, hint, label)
        model.reset(batch=4, time=4)
        chunks = [model.stream(sound[:, at], hint[:, at]) for at in (slice(4), slice(4, 6))]
        seen.append([loss, *gradients.values(), np.float16(np.concatenate(chunks, 1))])
        with pytest.raises(package.DataError, match="label"):
            model.train_step(sound, hint, label + 1)
    np.testing.assert_equal(*seen)


@pytest.mark.slow
def test_a_whole_number_that_does_not_fit_is_an_error(load):
    model = load("input x: ff(2, dtype = i32)\noutput y: ff(2, dtype = u8) = x + 1", "-O0")
    assert model([[254, -1]]).tolist() == [[255, 0]]
    with pytest.raises(package.DataError, match="gives 'y' a value outside 0 to 255"):
        model([[255, 0]])


@pytest.mark.slow
def test_pictures_and_sounds_keep_their_levels(nnc):
    nnc.write("in.png", png(FRAMES[0]))
    flags = ["--device", "cpu", "-O0"]
    files = ["--input", "in.png", "--output", "picture=out.png"]
    assert nnc("run", nnc.write("camera.nn", CAMERA), *flags, *files).stderr.count("white") == 0
    np.testing.assert_array_equal(read_png(nnc.folder / "out.png"), 255 - FRAMES[0])

    samples = np.int16([-32768, -1, 0, 1, 12345, 32767])
    nnc.write("in.wav", wav(samples))
    nnc.write("echo.nn", "input x: rnn(1, dtype = i16)\noutput y: rnn(1, dtype = i16) = x")
    nnc("run", "echo.nn", *flags, "--input", "in.wav", "--output", "out.wav")
    assert (nnc.folder / "out.wav").read_bytes().endswith(samples.tobytes())


@pytest.mark.slow
def test_verify_allows_for_the_rounding_of_outputs(nnc, device):
    files = [nnc.write("camera.nn", CAMERA), "--input", nnc.write("frames.npy", FRAMES)]
    nnc("verify", *files, "--device", device, device=device)


def test_a_float16_file_keeps_its_size(nnc):
    text = "(float16[N, 512] x) => (float16[N, 1024] y) { y = MatMul(x, w) }"
    path = save(nnc, parse(text, w=np.float16(normal(512, 1024))))
    assert nnc.compile(path).library.stat().st_size < 1.1 * path.stat().st_size
