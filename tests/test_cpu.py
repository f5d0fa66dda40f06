"""The CPU back end: its vector maths, and its schedules on each instruction set."""

import json
import math
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

NEEDS = {"x86-64-v4": {"avx512f", "avx512vl", "avx512bw", "avx512dq"}, "x86-64-v3": {"avx2", "fma"}}
TYPES = {"f32": np.float32, "f64": np.float64}


def require(processor):
    if not NEEDS.get(processor, set()) <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip(f"this processor cannot run {processor}")


@pytest.fixture(params=["x86-64-v4", "x86-64-v3", "portable"])
def processor(request):
    require(request.param)
    return request.param


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def trained_weights(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], np.float32)
        for name, entry in header.items()
    }


FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "relu": lambda x: np.maximum(x, 0),
}


@pytest.mark.parametrize("precision", TYPES)
def test_maths_is_within_a_few_ulp_in_every_lane(nnc, processor, precision):
    kind = TYPES[precision]
    limits = np.finfo(kind)
    special = [0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.min, limits.tiny / 8, 1, -1]
    special += [88.7, 88.8, -87.5, -103, 709.7, 709.8, -744]
    random = np.random.default_rng(0)
    spread = random.uniform(-1, 1, (999, 37)) * 2.0 ** random.integers(-20, 8, (999, 37))
    x = np.vstack([np.repeat(special, 37).reshape(-1, 37), spread]).astype(kind)

    source = "input x: ff(37)\n" + "".join(f"output of_{f} = {f}(x)\n" for f in FUNCTIONS)
    model = nnc.compile(source, "--cpu", processor, "--precision", precision)
    results = model.run({"x": x}, outputs=[f"of_{f}" for f in FUNCTIONS])
    for name, function in FUNCTIONS.items():
        with np.errstate(all="ignore"):
            exact = function(x.astype(np.longdouble)).astype(kind)
        np.testing.assert_allclose(
            results[f"of_{name}"], exact, rtol=3 * limits.eps, atol=limits.tiny, err_msg=name
        )


def test_gelu_is_within_a_few_ulp_of_its_input(nnc, processor):
    special = [0, np.inf, -np.inf, np.nan, 3e38, -3e38, 6, -6]
    x = np.float32([*np.repeat(special, 37), *np.linspace(-7, 7, 37_000)]).reshape(-1, 37)
    result = nnc.compile("input x: ff(37)\noutput y = gelu(x)", "--cpu", processor).run({"x": x})
    expected = np.float32([0, np.inf, np.nan, np.nan, 3e38, 0, 6, 0])
    np.testing.assert_array_equal(result[: len(special)].T, np.tile(expected, (37, 1)))
    x, result = x[len(special) :].astype(float), result[len(special) :]
    exact = x * (1 + FUNCTIONS["erf"](x / math.sqrt(2))) / 2
    assert (abs(result - exact) <= 3 * np.finfo(np.float32).eps * abs(x)).all()


# Between them, these reach every walk, ragged rows and columns, and sums cut into pieces.
SHAPES = {
    "dense": (
        """
        input x: ff(2100)
        target t: ff(1)
        output y = x -> dense(83) -> tanh -> dense(130) -> layernorm -> dense(3) -> dense(1)
        """,
        [(n, 2100) for n in (1, 2, 7, 301)],
    ),
    "bands": (
        """
        input x: ff(520)
        target t: ff(1)
        output y = x -> dense(410) -> tanh -> dense(1)
        """,
        [(n, 520) for n in (5, 13, 331)],
    ),
    "images": (
        """
        input x: cnn(3)
        target t: ff(1)
        a = x -> conv2d(10, 3, padding = same) -> batchnorm -> tanh
        b = a -> conv2d(10, [3, 2], stride = 2, dilation = 2, padding = 2, groups = 10) -> tanh
        c = b -> conv2d(18, 3, padding = 1, groups = 2) -> conv2d_transpose(20, 3, stride = 2)
        output y = c -> tanh -> avgpool2d(2) -> global_avgpool -> dense(1)
        """,
        [(1, 3, 1, 2), (3, 3, 9, 41)],
    ),
    "filters": (
        """
        input x: cnn(2)
        target t: ff(1)
        a = x -> conv2d(20, 1) -> conv2d(20, [3, 5], padding = same, groups = 20) -> tanh
        b = a -> conv2d(20, 3, stride = 2, padding = 1, groups = 20)
        output y = b -> global_avgpool -> dense(1)
        """,
        [(1, 2, 1, 1), (5, 2, 4, 19)],
    ),
    "groups": (
        """
        input x: cnn(2)
        target t: ff(1)
        a = x -> conv2d(20, 1) -> conv2d(20, 3, padding = same, groups = 5) -> tanh
        b = a -> conv2d(20, 3, stride = 2, padding = 1, groups = 10)
        output y = b -> global_avgpool -> dense(1)
        """,
        [(1, 2, 1, 1), (5, 2, 4, 19)],
    ),
    "mobile": (
        """
        input x: cnn(3, 45, 53)
        target t: ff(1)
        a = x -> conv2d(36, 3, stride = 2, padding = 1) -> silu -> conv2d(170, 1) -> gelu
        b = a -> conv2d(170, 5, stride = 2, padding = 2, groups = 170) -> silu
        c = clamp(b -> conv2d(170, 3, padding = 1, groups = 170), -0.1, 0.2)
        patches = x -> conv2d(20, [5, 7], stride = [5, 7]) -> hardswish
        output y = concat(c -> global_avgpool, patches -> global_avgpool) -> dense(1)
        """,
        [(1, 3, 45, 53), (2, 3, 45, 53)],
    ),
    "slender": (
        """
        input x: ff(2)
        target t: ff(1)
        output y = x -> dense(3) -> tanh -> dense(3) -> softmax -> dense(1)
        """,
        [(1, 2), (301, 2)],
    ),
    "sequences": (
        """
        input x: rnn(5)
        target t: ff(1)
        a = x -> conv1d(36, 70, padding = causal) -> gru(18) -> attention(2, causal = true)
        output y = a -> global_avgpool -> dense(1)
        """,
        [(1, 1, 5), (5, 75, 5)],
    ),
}
TRAIN = "train mse(y, t) with sgd(0.1)\n"


@pytest.fixture(scope="module")
def generic_results():
    """What -O0 gives, which the tests of the reference cases pin."""
    return {}


def results_of(model, shapes, *flags):
    results = {str(shape): model.run({"x": normal(*shape)}, *flags) for shape in shapes}
    data = {"x": normal(*shapes[-1]), "t": normal(shapes[-1][0], 1)}
    path = model.train(data, "--epochs", 1, "--batch", 1000, *flags)
    return results | trained_weights(path)


@pytest.mark.parametrize("name", SHAPES)
def test_schedules_agree_with_plain_loops(nnc, monkeypatch, generic_results, processor, name):
    monkeypatch.setenv("NNC_POISON", "1")
    source, shapes = SHAPES[name]
    if name not in generic_results:
        generic_results[name] = results_of(nnc.compile(source + TRAIN, "-O0"), shapes)
    model = nnc.compile(source + TRAIN, "--cpu", processor)
    results = results_of(model, shapes, "--threads", 1)
    for key, expected in generic_results[name].items():
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(results[key], expected, rtol=1e-4, atol=1e-5, err_msg=key)
    for key, threaded in results_of(model, shapes, "--threads", 3).items():
        assert threaded.tobytes() == results[key].tobytes(), key


@pytest.mark.parametrize(
    ("source", "tiles"),
    [
        ("input x: rnn(80)\noutput y = x -> gru(300) -> gru(300) -> last_step -> dense(9)", 2),
        ("input x: rnn(80)\noutput y = x -> conv1d(64, 3) -> global_avgpool -> dense(9)", 96),
    ],
    ids=["steps-need-rows", "a-classifier-does-not"],
)
def test_tiles_are_as_tall_as_their_main_products_need(nnc, source, tiles):
    path = nnc.write("model.nn", source)
    plan = json.loads(nnc("plan", path, "--device", "cpu", "--batch", 96, "--json").stdout)
    assert [launch["grid"] for launch in plan["launches"]] == [tiles]


def test_tiles_left_over_give_the_same_bits(nnc):
    source = """
        input x: cnn(4, 30, 30)
        a = x -> conv2d(32, 3, padding = same) -> conv2d(32, 3, padding = same, groups = 8)
        output y = a -> conv2d(32, 3, stride = 2, groups = 32) -> conv2d(200, 1) -> global_avgpool
    """
    model, x = nnc.compile(source), {"x": normal(7, 4, 30, 30)}
    result = model.run(x, "--threads", 1)
    np.testing.assert_allclose(result, nnc.compile(source, "-O0", name="plain").run(x), atol=1e-5)
    for threads in (2, 4, 5):
        assert model.run(x, "--threads", threads).tobytes() == result.tobytes()


WIDE = """
    input x: cnn(40{size})
    a = x -> conv2d(70, 3, padding = same) -> batchnorm -> tanh
    output y = tanh(x + (a -> conv2d(200, 3) -> conv2d(40, 3, padding = 2)))
"""


@pytest.mark.parametrize(
    ("size", "shapes"), [(", 13, 22", [(13, 22)]), ("", [(3, 3), (4, 7), (13, 22)])]
)
def test_winograd_agrees_and_spreads_no_nan(nnc, monkeypatch, size, shapes):
    monkeypatch.setenv("NNC_POISON", "1")
    path = nnc.write("wide.nn", WIDE.format(size=size))
    dump = nnc(path, "--target", "cpu", "--dump-ir=winograd", "--emit", "c", "-o", "wide.c").stdout
    assert "over [3, 3" not in dump
    direct, model = nnc.compile(path, "-O0", name="direct"), nnc.compile(path)
    for shape in shapes:
        x = normal(3, 40, *shape)
        x[1, 5, 1, 2] = x[2, 0, -2, -1] = np.nan
        expected, result = direct.run({"x": x}), model.run({"x": x}, "--threads", 1)
        assert np.isfinite(expected[0]).all()
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5, equal_nan=True)
        assert model.run({"x": x}, "--threads", 3).tobytes() == result.tobytes()


NARROW = {
    "groups-of-2": ("conv2d(24, 3, padding = 1, groups = 12)", "sliding filter"),
    "a-multiplier": ("conv2d(48, [2, 5], stride = 2, padding = 1, groups = 24)", "sliding filter"),
    "a-long-filter": ("conv2d(24, [1, 19], padding = same, groups = 24)", "sliding filter"),
    "few-filters": ("conv2d(2, [3, 7], stride = [2, 1], dilation = 2, padding = 6)", "microkernel"),
    "one-filter": ("conv2d(1, 2)", "microkernel"),
}


def test_narrow_convolutions_fill_vectors_and_spread_no_nan(nnc, monkeypatch, processor):
    monkeypatch.setenv("NNC_POISON", "1")
    start = "input x: cnn(24, 9, 21)\nh = conv2d(x, 24, 1)\n"
    outputs = [f"y{number}" for number in range(len(NARROW))]
    lines = [
        f"output {y} = h -> {layer}\n"
        for y, (layer, _) in zip(outputs, NARROW.values(), strict=True)
    ]
    path = nnc.write("narrow.nn", start + "".join(lines))
    plan = nnc("plan", path, "--cpu", processor, "--skip-pass", "group", "--json").stdout
    for y, (name, (_, schedule)) in zip(outputs, NARROW.items(), strict=True):
        launches = [one for one in json.loads(plan)["launches"] if y in one["layers"]]
        assert any(schedule in one["schedule"] for one in launches), name

    x = normal(3, 24, 9, 21)
    x[1, 5, 2, 2] = x[2, 0, -1, -1] = np.nan
    expected = nnc.compile(path, "-O0", name="plain").run({"x": x}, outputs=outputs)
    results = nnc.compile(path, "--cpu", processor).run({"x": x}, outputs=outputs)
    for y in outputs:
        assert np.isfinite(expected[y][0]).all()
        np.testing.assert_allclose(results[y], expected[y], rtol=1e-4, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_a_single_row_reads_several_panels_at_once(nnc, monkeypatch, processor, precision):
    monkeypatch.setenv("NNC_POISON", "1")
    monkeypatch.setenv("NNC_STAND_IN", "floats")  # so that many rows are multiplied as one is
    # Attention gives the stream a function for one row. The columns end in a first panel and in a
    # later one, and the last sum is cut into pieces.
    source = """
        input x: rnn(260)
        output y = x -> dense(261) -> tanh -> dense(2101) -> relu -> dense(144)
        output z = x -> dense(4) -> attention(1, causal = true)
    """
    path, flags = nnc.write("row.nn", source), ["--cpu", processor, "--precision", precision]
    plan = nnc("plan", path, "--stream", 1, *flags).stdout
    for columns in {"x86-64-v4": [96, 256], "x86-64-v3": [32, 64], "portable": [32]}[processor]:
        assert f"matrix-vector 1×{columns}" in plan
    model, x = nnc.compile(path, *flags), {"x": normal(1, 2, 260)}
    stepped, whole = (model.run(x, *more, outputs=["y"])["y"] for more in (["--stream", 1], []))
    np.testing.assert_allclose(stepped, whole, rtol=1e-4, atol=1e-5)


def test_transposes_and_other_element_types(nnc, monkeypatch, processor):
    monkeypatch.setenv("NNC_POISON", "1")
    path = nnc.write(
        "turn.ir",
        """
        module turn f32
        size batch
        input @x: f32[batch, 37]
        input @n: i64[37, batch]
        output @y: f32[37, batch]
        output @twice: i64[37, batch]
        function run {
            %turned = view @x[i1 - 2, i0] : f32[37, batch]
            %odd = cast @n : bool[37, batch]
            %stored = copy %odd : bool[37, batch]
            %y = select %stored, %turned, f32(7) : f32[37, batch]
            %twice = add @n, @n : i64[37, batch]
            @y = %y
            @twice = %twice
        }
        """,
    )
    plan = nnc("plan", path, "--device", "cpu", "--cpu", processor).stdout
    assert "vector transposition" in plan
    x, n = normal(45, 37), np.random.default_rng(0).integers(-1, 2, (37, 45))
    results = nnc.compile(path, "--cpu", processor).run({"x": x, "n": n}, outputs=["y", "twice"])
    np.testing.assert_array_equal(results["y"], np.where(n, np.pad(x, [(2, 0), (0, 0)])[:45].T, 7))
    np.testing.assert_array_equal(results["twice"], 2 * n)


def test_integers_and_bools_reduce_in_vectors(nnc, monkeypatch, processor):
    monkeypatch.setenv("NNC_POISON", "1")
    path = nnc.write(
        "integers.ir",
        """
        module integers f32
        size length
        input @n: i32[3, length]
        output @total: i32[3, 1]
        output @least: i64[3, 1]
        output @any: bool[3, 1]
        function run {
            %wide = cast @n : i64[3, length]
            %large = less i32(2000000000), @n : bool[3, length]
            %total = reduce @n by sum axes [1] : i32[3, 1]
            %least = reduce %wide by minimum axes [1] : i64[3, 1]
            %any = reduce %large by maximum axes [1] : bool[3, 1]
            @total = %total
            @least = %least
            @any = %any
        }
        """,
    )
    plan = json.loads(nnc("plan", path, "--device", "cpu", "--cpu", processor, "--json").stdout)
    assert plan["launches"][0]["schedule"] == "vector reduction"
    model = nnc.compile(path, "--cpu", processor)
    for length in (1, 21, 1003):
        n = np.random.default_rng(length).integers(1, 2_000_000_000, (3, length), np.int32)
        n[1, -1] = 2**31 - 1
        results = model.run({"n": n}, outputs=["total", "least", "any"])
        np.testing.assert_array_equal(results["total"][:, 0], n.sum(1, np.int32))
        np.testing.assert_array_equal(results["least"][:, 0], n.min(1))
        np.testing.assert_array_equal(results["any"][:, 0], [False, True, False])


def test_long_sums_keep_their_accuracy(nnc, processor):
    source = """
        input x: rnn(3)
        output columns = sum(x, over = time)
        output all = sum(x, over = [time, features])
    """
    x = np.full((1, 1_000_000, 3), 0.1, np.float32)
    results = nnc.compile(source, "--cpu", processor).run({"x": x}, outputs=["columns", "all"])
    np.testing.assert_allclose(results["columns"], 1e5, rtol=4e-6)
    np.testing.assert_allclose(results["all"], 3e5, rtol=4e-6)


SMALL = """
    input x: cnn(3)
    output y = x -> conv2d(21, 3, padding = same) -> gelu -> maxpool2d(2) -> softmax
"""


@pytest.mark.slow
def test_clang_builds_the_same_results(nnc, monkeypatch, processor):
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    x = {"x": normal(2, 3, 6, 40)}
    expected = nnc.compile(SMALL, "--cpu", processor).run(x)
    monkeypatch.setenv("CC", "clang")
    np.testing.assert_array_equal(nnc.compile(SMALL, "--cpu", processor).run(x), expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 instruction sets")
def test_one_library_holds_several_instruction_sets(nnc):
    x = {"x": normal(2, 3, 6, 40)}
    expected = nnc.compile(SMALL, "-O0").run(x)
    model = nnc.compile(SMALL, "--cpu", "x86-64,x86-64-v4,x86-64-v3")
    np.testing.assert_allclose(model.run(x), expected, rtol=1e-5)


def test_an_unknown_processor_is_named(nnc):
    path = nnc.write("model.nn", SMALL)
    message = nnc(path, "-o", "model.so", "--cpu", "x86-64-v3,z80", status=None)
    assert message.returncode != 0
    assert "unknown processor 'z80'" in message.stderr
    assert "x86-64-v4" in message.stderr


def test_equal_layers_share_their_code(nnc):
    def lines(layers):
        source = f"""
            input x: cnn(16)
            def layer(x) = x -> conv2d(16, 3, padding = same) -> swish
            output y = x -> repeat({layers}, layer)
        """
        text = nnc(nnc.write("model.nn", source), "--target", "cpu", "--emit", "c").stdout
        return text.count("nnc_segment segments[")

    assert 0 < lines(4) == lines(12)


CROSS_COMPILER = "aarch64-linux-gnu-gcc"
CALLER = """
    #include "model.h"
    #include <stdio.h>

    static float x[2][3][6][40], y[2][21][3][20];

    int main(void)
    {
        model_model *model;
        return fread(x, sizeof x, 1, stdin) != 1 || model_create(&model, NULL) != NNC_OK ||
               model_run(model, 2, 6, 40, &x[0][0][0][0], &y[0][0][0][0]) != NNC_OK ||
               fwrite(y, sizeof y, 1, stdout) != 1;
    }
"""


def test_aarch64_gives_the_same_results(nnc, monkeypatch):
    if not (shutil.which(CROSS_COMPILER) and shutil.which("qemu-aarch64")):
        pytest.skip("needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user")
    x = normal(2, 3, 6, 40)
    expected = nnc.compile(SMALL, "-O0").run({"x": x})
    monkeypatch.setenv("CC", CROSS_COMPILER)
    library = nnc.compile(SMALL, "--cpu", "armv8-a").library
    program = nnc.folder / "caller"
    command = [CROSS_COMPILER, nnc.write("caller.c", CALLER), library, "-o", program]
    subprocess.run([*command, f"-Wl,-rpath,{nnc.folder}"], check=True)
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program]
    y = np.frombuffer(subprocess.check_output(emulator, input=x.tobytes()), np.float32)
    np.testing.assert_allclose(y, expected.ravel(), rtol=1e-5)


def test_a_wide_layer_keeps_its_accuracy(nnc, processor):
    source = "input x: ff(1920)\noutput y = x -> dense(40, bias = false, init = 1)\n"
    x = np.full((7, 1920), 0.1, np.float32)
    y = nnc.compile(source, "--cpu", processor).run({"x": x})
    np.testing.assert_allclose(y, 192, rtol=4e-6)
