"""Lengths that the call finds: the operators, and how a caller gets such outputs."""

import ctypes
import subprocess
import wave

import numpy as np
import pytest
from onnx_graphs import agree, evaluate, normal, parse, runtime, save
from onnx_suite import Refused, execute, interpret

import nnc as package
from helpers import ROOT, TIMEOUT
from nnc.arrays import DeviceArray

END = 2**63 - 1


def integers(*values):
    return np.array(values, np.int64)


@pytest.fixture
def load(nnc, device, request, monkeypatch):
    """load(model, *flags) gives it in Python, for each device in turn."""
    if device == "cuda":
        request.getfixturevalue("driver")
    monkeypatch.setenv("NNC_POISON", "1")
    return lambda model, *flags: package.load(
        nnc.compile(save(nnc, model), *flags, device=device).library, device=device
    )


def assert_same(results, expected):
    for name, array in expected.items():
        assert results[name].shape == array.shape, name
        np.testing.assert_allclose(results[name], array, rtol=1e-5, atol=1e-5, err_msg=name)


# ---- The operators, in the interpreter ----


@pytest.mark.parametrize("shape", [(1,), (7,), (64,), (3, 50), (2, 1, 3, 4)])
def test_non_zero(nnc, shape):
    for axes in shape, "ABCD"[: len(shape)]:
        model = parse(f"(float[{', '.join(map(str, axes))}] x) => (y) {{ y = NonZero(x) }}")
        for x in np.maximum(normal(*shape), 0), np.zeros(shape), np.full(shape, np.nan):
            agree(nnc, model, {"x": x.astype(np.float32)})


@pytest.mark.parametrize("axis", ["", "<axis=0>", "<axis=-1>"])
def test_compress(nnc, axis):
    model = parse(f"(float[3, 4] x, bool[N] keep) => (y) {{ y = Compress{axis}(x, keep) }}")
    for keep in [True, False, True], [False, True], [False]:
        agree(nnc, model, {"x": normal(3, 4), "keep": np.array(keep)})


def test_unique(nnc):
    x = integers([3, 1, 3], [0, 9, 0], [3, 1, 3], [3, 0, 3])
    for attribute, axis in ("", None), ("<axis=0>", 0), ("<axis=-1>", 1):
        text = f"(int64[N, 3] x) => (y, i, j, n) {{ y, i, j, n = Unique{attribute}(x) }}"
        y, i, j, n = np.unique(x, True, True, True, axis)
        agree(nnc, parse(text), {"x": x}, {"y": y, "i": i, "j": j.ravel(), "n": n})

    model = parse("(float[N] x) => (y, i, j, n) { y, i, j, n = Unique<sorted=0>(x) }")
    expected = {"y": [2, 1, 3], "i": [0, 1, 3], "j": [0, 1, 1, 2, 0], "n": [2, 2, 1]}
    agree(nnc, model, {"x": np.float32([2, 1, 1, 3, 2])}, expected)
    with pytest.raises(Refused):
        interpret(nnc, save(nnc, model), {"x": np.float32([2, np.nan])})


@pytest.mark.slow
def test_sorting_any_length(load):
    text = """(float[N] x) => (y, i, j, n, met, met_at, groups, best, order) {
        y, i, j, n = Unique(x) met, met_at, groups = Unique<sorted=0>(x)
        length = Shape(x) best, order = TopK(x, length) }"""
    model, run = load(parse(text)), runtime(parse(text))
    for length in 1, 2, 64, 65, 130:
        x = (normal(length) * 9).round() + 0  # without -0
        assert_same(model.run(x), run({"x": x}))


def test_range(nnc):
    for kind, dtype, cases in [
        ("int32", np.int32, [(0, 5, 1), (10, 3, -3), (4, 4, 1), (5, 0, 2), (-7, 2, 3)]),
        ("int64", np.int64, [(0, 5, 2**62), (5, 0, -(2**62))]),
        ("float", np.float32, [(1, 2, 0.3), (3, -1, -2), (1, 0, 1)]),
    ]:
        model = parse(f"({kind} a, {kind} b, {kind} c) => (y) {{ y = Range(a, b, c) }}")
        for case in cases:
            agree(nnc, model, dict(zip("abc", map(dtype, case), strict=True)))


def test_slice(nnc):
    text = "(float[2, N] x, int64[1] a, int64[1] b, int64[1] c) => (y) {{ y = Slice({}) }}"
    model, x = parse(text.format("x, a, b, axes, c"), axes=[1]), normal(2, 7)
    cases = [(1, 5, 1), (-3, END, 2), (5, 2, 1), (END, -END, -1), (-2, 0, -3), (-9, 9, END)]
    for start, end, step in cases:
        inputs = {"x": x, "a": integers(start), "b": integers(end), "c": integers(step)}
        agree(nnc, model, inputs, {"y": x[:, start:end:step]})
    with pytest.raises(Refused):
        interpret(nnc, save(nnc, model), inputs | {"c": integers(0)})


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(nnc, mode):
    text = f'(float[3, N] x, int64[4] pads) => (y) {{ y = Pad<mode="{mode}">(x, pads, fill) }}'
    model, x = parse(text, opset=19, fill=np.float32(7)), normal(3, 4)
    settings = {"constant_values": 7} if mode == "constant" else {}
    for pads, kept, widths in [
        ([1, 2, 0, 3], x, [(1, 0), (2, 3)]),
        ([-1, 1, 1, -2], x[1:, :-2], [(0, 1), (1, 0)]),
    ]:
        expected = {"y": np.pad(kept, widths, mode, **settings)}
        agree(nnc, model, {"x": x, "pads": integers(*pads)}, expected)


def test_a_shape_from_the_data(nnc):
    text = """(float[2, 1] x, int64[1] n) => (y) {
        shape = Concat<axis=0>(two, n) wide = Expand(x, shape)
        ones = ConstantOfShape<value=float[1] {1}>(shape) y = Add(wide, ones) }"""
    model = parse(text, two=[2])
    for n in 3, 0:
        agree(nnc, model, {"x": normal(2, 1), "n": integers(n)})
    assert nnc(save(nnc, model), "--emit", "ir").stdout.count(" found") == 1


def test_branches_of_different_lengths(nnc):
    text = """(float[3] x, bool go) => (y) { y = If<
        then_branch = a () => (t) { t = Concat<axis=0>(x, x) },
        else_branch = b () => (e) { big = Greater(x, zero) e = Compress(x, big) }>(go) }"""
    for go in True, False:
        agree(
            nnc, parse(text, zero=np.float32(0)), {"x": np.float32([1, -2, 3]), "go": np.array(go)}
        )


def test_many_found_lengths_are_joined(nnc):
    parts = [f"m{i} = Greater(x, t{i}) p{i} = Compress(x, m{i})" for i in range(23)]
    joined = ", ".join(f"p{i}" for i in range(23))
    text = f"(float[5] x) => (y) {{ {' '.join(parts)} y = Concat<axis=0>({joined}) }}"
    model = parse(text, **{f"t{i}": np.float32(i * 7 % 23 / 8 - 1) for i in range(23)})
    agree(nnc, model, {"x": normal(5)})
    assert "finds  y_length <= 115" in nnc("check", save(nnc, model)).stdout


# ---- Loops ----

DOUBLING = """(float x{}) => (y, all) {{
    go = Less(x, limit) y, all = Loop<body = body (i, c, v) => (on, next, out) {{
        next = Add(v, v) on = Less(next, limit) out = Neg(next) }}>({}, go, x) }}"""


def doubled(x, turns=END):
    steps = []
    while x < 100 and len(steps) < turns:
        x *= 2
        steps.append(-x)
    return {"y": np.float32(x), "all": np.float32(steps)}


def test_a_loop_that_passes_its_turns_is_an_error(load):
    model = load(parse(DOUBLING.format("", '""'), limit=np.float32(100)), "--max-turns", 5)
    for x in 30, 4, 200:
        assert_same(model.run(np.float32(x)), doubled(x))
    with pytest.raises(package.DataError, match="Loop that passes 5 turns; --max-turns"):
        model(np.float32(3))
    assert_same(model.run(np.float32(50)), doubled(50))


def test_a_loop_whose_turns_are_an_input(nnc):
    model = parse(DOUBLING.format(", int64 turns", "turns"), limit=np.float32(100))
    for x, turns in (1, 3), (30, 9), (1, 0), (1, -2):
        agree(nnc, model, {"x": np.float32(x), "turns": np.int64(turns)}, doubled(x, turns))


def test_a_loop_that_is_no_recurrence_needs_its_turns_stated(nnc):
    text = """(float[2] x) => (y) { y = Loop<body = body (i, c, v) => (on, next) {
        next = CumSum(v, zero) most = ReduceMax<keepdims=0>(next) on = Less(most, limit)
        }>("", yes, x) }"""
    path = save(nnc, parse(text, limit=np.float32(4), zero=0, yes=True))
    assert "--max-turns N gives one" in nnc.error("check", path)
    flags = ["--max-turns", 3]
    y = execute(nnc, path, {"x": np.float32([2, 1])}, ["y"], "cpu", flags=flags)["y"]
    assert y.tolist() == [2, 5]


def test_a_turn_after_the_end_may_find_other_lengths(nnc):
    text = """(float[3] x, int64 last) => (y, all) {
        y, all = Loop<body = body (int64 i, bool c, v) => (on, next, out) {
            good = Greater(v, zero) kept = Compress(v, good) next = Add(kept, kept) out = Neg(kept)
            on = Less(i, last) }>(four, yes, x) }"""
    model = parse(text, zero=np.float32(0), four=4, yes=True)
    inputs = {"x": np.float32([1, 2, 3]), "last": np.array(1)}
    agree(nnc, model, inputs, runtime(model)(inputs))


# ---- Whole models, on both back ends ----

# As a voice does it: each sound is repeated for its duration, and convolutions follow.
VOICE = """(float[1, 4, T] sounds, float[T] seconds) => (wave, total) {
    rounded = Ceil(seconds) durations = Cast<to=7>(rounded) ends = CumSum(durations, zero)
    starts = Sub(ends, durations) total = ReduceSum<keepdims=0>(durations)
    frames = Range(zero, total, one) from = Unsqueeze(starts, last) to = Unsqueeze(ends, last)
    begun = GreaterOrEqual(frames, from) going = Less(frames, to) inside = And(begun, going)
    path = Cast<to=1>(inside) features = Tanh(sounds) spread = MatMul(features, path)
    hidden = Conv<pads=[1, 1]>(spread, w) wave = ConvTranspose<strides=[4]>(hidden, u) }"""


def voice():
    return parse(VOICE, zero=0, one=1, last=[-1], w=normal(8, 4, 3), u=normal(8, 1, 4))


def test_a_voice_works_on_the_frames_that_it_finds(load):
    model = load(voice())
    for seconds in [1.5, 0.2, 3], [40, 0, 70, 9], [1]:
        inputs = {"sounds": normal(1, 4, len(seconds)), "seconds": np.float32(seconds)}
        assert_same(model.run(**inputs), evaluate(voice(), inputs))
    with pytest.raises(package.DataError, match="Conv|hidden"):
        model(normal(1, 4, 1), np.float32([0]))
    with pytest.raises(package.DataError, match="frames finds the length 3000000000"):
        model(normal(1, 4, 1), np.float32([3e9]))
    with pytest.raises(package.ArgumentError, match="finds the length of wave"):
        model(**inputs, wave=np.empty((1, 1, 4), np.float32))


DETECTOR = """(float[2, N, 4] boxes, float[2, 3, N] scores, int64[1] most, int64[1] k)
    => (kept, all, best, places) {
    kept = NonMaxSuppression(boxes, scores, most, overlap, least)
    all = NonMaxSuppression<center_point_box=1>(boxes, scores, limit, overlap)
    best, places = TopK(scores, k) }"""


def detector():
    return parse(DETECTOR, overlap=np.float32([0.2]), least=np.float32([0.3]), limit=[99])


def test_a_detector_finds_its_boxes(load):
    graph = detector()
    model = load(graph)
    for count, most, shift in (70, 4, 0), (9, 99, 0), (5, 3, -9):
        inputs = {"boxes": abs(normal(2, count, 4)), "scores": normal(2, 3, count) + shift}
        inputs |= {"most": integers(most), "k": integers(min(most, count))}
        expected = evaluate(graph, inputs)
        assert_same(model.run(**inputs), expected | {"kept": expected["kept"].reshape(-1, 3)})
    assert model.run(**inputs | {"k": integers(0)})["best"].shape == (2, 3, 0)
    with pytest.raises(package.DataError, match="not chosen must be at least 0, but is -1"):
        model(**inputs | {"k": integers(6)})


@pytest.mark.slow
def test_suppression_goes_on_in_rounds(load, device):
    text = """(float[1, N, 4] boxes, float[1, 2, N] scores, int64[1] most) => (y) {
        y = NonMaxSuppression<center_point_box=1>(boxes, scores, most, overlap, least) }"""
    graph = parse(text, overlap=np.float32([0.3]), least=np.float32([-1]))
    model, run = load(graph), runtime(graph)
    many = [(1500, 1000), (9000, END)] if device == "cpu" else []
    for count, most in [(20, END), (200, 129), (200, END), *many]:
        centres, spans = normal(1, count, 2) * count**0.5, abs(normal(1, count, 2, seed=1)) + 1
        inputs = {"boxes": np.concatenate([centres, spans], 2), "scores": normal(1, 2, count)}
        expected = run(inputs | {"most": integers(most)})
        assert_same(model.run(**inputs, most=integers(most)), expected)
        assert len(expected["y"]) > count


def test_suppression_chooses_no_more_boxes_than_are_read(nnc):
    text = """(float[1, 9, 4] boxes, float[1, 2, 9] scores) => ({}) {{
        rows = NonMaxSuppression(boxes, scores, endless, overlap) all = Gather<axis=1>(rows, two)
        best = Slice(all, first, three) {} }}"""
    numbers = {"two": 2, "first": [0], "three": [3], "back": [-1], "endless": [END]}
    inputs = {"boxes": abs(normal(1, 9, 4)), "scores": normal(1, 2, 9)}
    for outputs, reader, steps in [
        ("best", "", 3),
        ("best, all", "", 9),
        ("best, other", "other = Slice(all, back, endless)", 9),
        ("best, other", "other = Shape(rows)", 9),
    ]:
        graph = parse(text.format(outputs, reader), overlap=np.float32([0.4]), **numbers)
        agree(nnc, graph, inputs, runtime(graph)(inputs))
        assert f"f32[1, 2, {steps}, 9]" in nnc(save(nnc, graph), "--dump-ir=lower").stdout


def test_a_detector_may_skip_its_suppression(load):
    # As torchvision writes it.
    text = """(float[6, 4] boxes, float[6] scores) => (y) {
        good = Greater(scores, zero) b = Compress<axis=0>(boxes, good) s = Compress(scores, good)
        count = Size(s) is_empty = Equal(count, none)
        keep = If<then_branch = a () => (t) { t = Identity(nothing) },
            else_branch = b () => (e) {
                b3 = Unsqueeze(b, first) s3 = Unsqueeze(s, both)
                rows = NonMaxSuppression(b3, s3, endless, overlap) e = Gather<axis=1>(rows, two) }
            >(is_empty)
        best = Slice(keep, first, three) y = Gather(b, best) }"""
    numbers = {"none": 0, "two": 2, "first": [0], "three": [3], "both": [0, 1], "endless": [END]}
    graph = parse(
        text, zero=np.float32(0), overlap=np.float32([0.1]), nothing=integers(), **numbers
    )
    model = load(graph)
    inputs = {"boxes": abs(normal(6, 4)), "scores": np.float32([1, -1, 3, 2, 5, 4])}
    assert_same(model.run(**inputs), evaluate(graph, inputs))
    assert model(inputs["boxes"], -abs(inputs["scores"])).shape == (0, 4)


# As PyTorch writes y = x.clone(); y[x > 0] = x[x > 0].exp().
MASKED = """(float[N, 50] x) => (y, values) {
    mask = Greater(x, zero) a = NonZero(mask) i = Transpose(a) picked = GatherND(x, i)
    grown = Exp(picked) b = NonZero(mask) j = Transpose(b) y = ScatterND(x, j, grown)
    values = Unique(picked) }"""


@pytest.mark.parametrize("flags", [[], pytest.param(["-O0"], marks=pytest.mark.slow)], ids=str)
def test_a_mask_may_choose_nothing(load, flags):
    model = load(parse(MASKED, zero=np.float32(0)), *flags)
    for x in normal(3, 50).round(1), -abs(normal(2, 50)), abs(normal(1, 50)):
        assert_same(
            model.run(x), {"y": np.where(x > 0, np.exp(x), x), "values": np.unique(x[x > 0])}
        )


def whole_models():
    """For the fuzzer to start from."""
    loops = [DOUBLING.format("", '""'), DOUBLING.format(", int64 turns", "turns")]
    yield from (parse(text, limit=np.float32(100)) for text in loops)
    yield from (voice(), detector(), parse(MASKED, zero=np.float32(0)))


# ---- Capacities ----

COUNTING = "(int32 n) => (y) { y = Range(zero, n, one) }"


def counting():
    return parse(COUNTING, zero=np.int32(0), one=np.int32(1))


def test_passing_a_capacity_is_an_error_that_gives_the_length(nnc, device, request):
    if device == "cuda":
        request.getfixturevalue("driver")
    model = nnc.compile(save(nnc, counting()), device=device)
    header = (nnc.folder / "model.h").read_text()
    assert (
        "model_run(model_model *model, int64_t *y_length, const int32_t *n, int32_t *y)" in header
    )
    library, instance = ctypes.CDLL(str(model.library)), ctypes.c_void_p()
    library.model_error.restype = ctypes.c_char_p
    assert library.model_create(ctypes.byref(instance), None) == 0

    def run(n, capacity):
        length, y = ctypes.c_int64(capacity), (ctypes.c_int32 * 6)(*[-1] * 6)
        status = library.model_run(instance, ctypes.byref(length), ctypes.byref(ctypes.c_int(n)), y)
        return status, length.value, y[:]

    assert run(5, 4) == (2, 5, [-1] * 6)
    assert library.model_error() == b"y_length is 5, which passes its capacity of 4"
    assert run(5, 5) == (0, 5, [0, 1, 2, 3, 4, -1])
    assert run(2, 6)[:2] == (0, 2) and run(0, 0) == (0, 0, [-1] * 6)
    assert run(2, -1)[0] == 2 and library.model_run(instance, None, None, None) == 1
    library.model_destroy(instance)


def test_a_result_on_the_gpu_has_the_length_that_was_found(nnc, driver):
    model = package.load(
        nnc.compile(save(nnc, parse(MASKED, zero=np.float32(0))), device="cuda").library
    )
    x, instance = normal(1, 50).round(), model._open
    there = DeviceArray(instance, x.shape, x.dtype)
    instance.do(
        instance.api.copy, there.__cuda_array_interface__["data"][0], x.ctypes.data, x.nbytes
    )
    assert model.run(there)["values"].numpy().tolist() == np.unique(x[x > 0]).tolist()


def test_a_length_that_no_output_has_is_not_the_callers_concern(nnc):
    text = "(float[N] x, bool[N] keep) => (y) { kept = Compress(x, keep) y = ReduceSum(kept) }"
    model = nnc.compile(save(nnc, parse(text)))
    assert (
        "model_run(model_model *model, int64_t n_size, const"
        in (nnc.folder / "model.h").read_text()
    )
    loaded, x = package.load(model.library), np.float32([1, 2, 4])
    assert loaded(x, x != 2) == 5 and loaded(x, x < 0) == 0


def test_a_batch_of_one_is_expected(nnc):
    text = nnc(save(nnc, parse(MASKED, zero=np.float32(0))), "--emit", "ir").stdout
    assert "size n_size counts samples expect 1\n" in text


def test_the_command_and_python_make_room(nnc):
    model, count = nnc.compile(save(nnc, counting())), 2**22 + 5
    for y in model.run({"n": np.int32(count)}), package.load(model.library)(np.int32(count)):
        assert np.array_equal(y, np.arange(count))
    assert model.run({"n": np.int32(0)}).shape == (0,)
    assert "y_length" in model.command("bench", "--seconds", 0.01).stdout


def test_the_example_speaks_for_as_long_as_the_voice_does(nnc):
    model = nnc.compile(ROOT / "tests/c_api/voice.ir", name="voice")
    flags = ["-Wall", "-Wextra", "-Werror", "-I.", "-o", "speak"]
    options = {"cwd": nnc.folder, "check": True, "timeout": TIMEOUT}
    subprocess.run(["cc", *flags, ROOT / "models/speak.c", model.library], **options)
    for phoneme in 4, 60:  # which takes a second call
        subprocess.run(["./speak", "hum.wav", str(phoneme)], **options)
        with wave.open(str(nnc.folder / "hum.wav")) as file:
            assert file.getparams()[:4] == (1, 2, 22050, (phoneme + 3) * 5000)
            samples = np.frombuffer(file.readframes(100), "<i2")
        np.testing.assert_allclose(samples, np.sin(np.arange(100)) * 32767, atol=1.1)


def test_verify_checks_the_lengths_too(nnc):
    x = nnc.write("x.npy", np.float32([1, 2**-30, 3]))
    text = "(float[N] x) => (y) {{ sum = Add(x, one) less = {} y = NonZero(less) }}"
    path = save(nnc, parse(text.format("Sub(sum, x)"), one=np.float32(1)))
    assert "less" in nnc("verify", path, "--input", x, "--layers").stdout
    path = save(nnc, parse(text.format("Sub(sum, one)"), one=np.float32(1)))
    assert "nonzero_length is 2, but 3 in the interpreter" in nnc.error(
        "verify", path, "--input", x
    )


def test_phases_read_back_from_text(nnc):
    path = save(nnc, voice())
    for dump in "lower", "split-phases":
        text = nnc(path, "--target", "cpu", f"--dump-ir={dump}").stdout
        again = nnc(nnc.write("voice.ir", text), "--target", "cpu", f"--dump-ir={dump}").stdout
        assert again == text and "size range_length counts" in text
    assert "function phase1 as run" in text and "\nkept @" in text
    unassigned = "".join(line for line in text.splitlines(True) if "@range_length =" not in line)
    assert "needs an i64 result" in nnc.error(nnc.write("voice.ir", unassigned), "--emit", "ir")


def test_what_cannot_find_lengths_says_so(nnc):
    path = save(nnc, voice())
    assert "cannot be written as ONNX" in nnc.error(path, "-o", "again.onnx")
    assert "finds a length" in nnc.error("plan", path, "--stream", 1)
    save(nnc, parse("(float[N, 4] x) => (y) { y = NonZero(x) }"), "inner.onnx")
    outer = nnc.write("outer.nn", 'input x: ff(4)\noutput y = x -> onnx("inner.onnx")')
    assert "not supported in a layer" in nnc.error("check", outer)
