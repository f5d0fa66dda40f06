"""ONNX models on the command line: names, sizes, bindings, external data and bad files."""

import os
import random
import re

import numpy as np
import onnx
import pytest
from interpreter import Interpreter
from onnx import helper
from onnx_graphs import agree, evaluate, normal, parse, rename, runtime, save
from onnx_suite import Refused, execute, interpret

from helpers import ROOT

DENSE = "(float[N, 3] x) => (y) { y = Gemm<transB=1>(x, w, b) }"
WEIGHTS = {"w": normal(2, 3), "b": normal(2)}


def refusal(nnc, text, *flags, **options):
    return nnc.error("check", save(nnc, parse(text, **options)), *flags)


def test_check_shows_the_interface(nnc):
    path = save(nnc, parse(DENSE, **WEIGHTS))
    assert nnc("check", path).stdout.splitlines() == [
        'input  "x" f32 [n_size, 3]',
        'output "y" f32 [n_size, 2]',
        "8 parameters and 0 statistics",
    ]
    for name in ["N", "n_size"]:
        assert '"y" f32 [5, 2]' in nnc("check", path, "-D", f"{name}=5").stdout
    assert "no such symbolic axis; it has 'N'" in nnc.error("check", path, "-D", "batch=5")
    assert "n_size 7" in nnc("plan", path, "--size", "N=7").stdout
    assert "whole number" in nnc.error("check", path, "-D", "N=many")


def test_names_stay_text(nnc, device):
    names = {"x": 'in/put:0 "*/\\', "y": "int", "w": "w\n#error no", "b": "training.loss"}
    model = rename(parse(DENSE, **WEIGHTS), names)
    model.graph.node[0].name = "*/ %s ??/\n#error no"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "i0; exit(1)"
    inputs = {names["x"]: normal(4, 3)}
    path = save(nnc, model, "1 odd name.onnx")
    actual = execute(nnc, path, inputs, ["int"], device)
    np.testing.assert_allclose(actual["int"], evaluate(model, inputs)["int"], atol=1e-6)


def test_the_header_has_c_names(nnc):
    path = save(nnc, rename(parse(DENSE, **WEIGHTS), {"x": "Input.1", "y": "42"}), "my-net.onnx")
    nnc(path, "-o", "net.so", "--target", "cpu")
    header = " ".join((nnc.folder / "net.h").read_text().split())
    assert "my_net_run(" in header
    assert "n_size, const float *input_1, float *tensor_42)" in header


@pytest.mark.parametrize("operator", ["Relu", "Softmax<axis=0>"])
def test_a_call_is_split_only_between_independent_samples(nnc, operator):
    model, inputs = parse(f"(float[N, 2] x) => (y) {{ y = {operator}(x) }}"), {"x": normal(5, 2)}
    actual = execute(nnc, save(nnc, model), inputs, ["y"], "cpu", flags=["--batch", 2])
    np.testing.assert_allclose(actual["y"], evaluate(model, inputs)["y"], atol=1e-6)

    dump = nnc.write("dump.ir", nnc("model.onnx", "--emit", "ir").stdout)
    through_text = nnc.compile(dump).run(inputs, "--batch", 2)
    np.testing.assert_array_equal(through_text, actual["y"])


def test_bind_makes_an_input_constant(nnc):
    text = "(float[6] x, int64[K] shape) => (y) { y = Reshape(x, shape) }"
    assert "--bind NAME=FILE" in refusal(nnc, text)
    nnc.write("shape.npy", np.array([-1, 2]))
    assert '"y" f32 [3, 2]' in nnc("check", "model.onnx", "--bind", "shape=shape.npy").stdout
    assert "no input called 'size'" in refusal(nnc, text, "--bind", "size=shape.npy")
    nnc.write("half.npy", np.array([1.5, 4]))
    assert "bound to 1.5" in refusal(nnc, text, "--bind", "shape=half.npy")


def test_every_problem_is_listed(nnc):
    text = """(float[2, 3] x, string[1] s) => (y) {
        a = Det(x) b = Det(a) c = own.Magic(b) d = Relu<shiny=1>(c) y = MatMul(x, x) }"""
    message = refusal(nnc, text)
    for part in [
        "input 's': the element type string is not supported",
        "node 'a', node 'b': the operator Det is not supported",
        "node 'c': the operator own.Magic is not supported",
        "node 'd': the attribute 'shiny' of Relu is not supported",
        "node 'y': the first factor's inner length is 3, but must be 2",
    ]:
        assert part in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(uint8[2] x) => (y) { y = Sum(x, x) }", "Sum on short or unsigned integers"),
        ("(float[2] x, int64[2] i) => (y) { y = Add(x, i) }", "'i' is i64, but Add needs f32"),
        ("(float[2] x) => (y) { y = Abs(z) }", "uses 'z', which nothing before it defines"),
        ("(float[2] x) => (y) { y = Softmax<axis=1>(x) }", "names axis 1 of a tensor with 1"),
        ("(float[2] x) => (y) { y = Squeeze<axes=[0]>(x) }", "takes 'axes' as an input"),
        ("(float[65536, 65536] x) => (y) { y = Abs(x) }", "too large"),
        ("(float[2] x) => (y) <int64[2] i = {0, 2}> { y = Gather(x, i) }", "index outside an axis"),
    ],
)
def test_faulty_nodes(nnc, text, message):
    assert message in refusal(nnc, text)


def test_half_precision_is_widened_with_a_warning(nnc):
    w = np.float16([0.1, -65504, 6e-8])
    path = save(nnc, parse("(float16[3] x) => (y) { y = Mul(x, w) }", w=w))
    assert "float16 is widened to f32" in nnc("check", path).stderr
    assert interpret(nnc, path, {"x": np.ones(3)})["y"].tolist() == w.tolist()


def test_a_cast_to_16_bits_rounds(nnc, device):
    text = """(float[N] x, int64[2] i, float16[1] model) => (y, like, whole, brain) {
        h = Cast<to=10>(x) y = Cast<to=1>(h) m = Neg(model) l = CastLike(x, m) like = Cast<to=1>(l)
        w = Cast<to=10>(i) whole = Cast<to=1>(w) b = Cast<to=16>(x) brain = Cast<to=1>(b) }"""
    x = np.float32([0.1, 1 + 2**-11, 1 + 3 * 2**-11, 65519, -65520, 1e-7, 2**-25, np.nan, -np.inf])
    with np.errstate(over="ignore"):
        y = x.astype(np.float16)
    brain = x.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    expected = {"y": y, "like": y, "whole": [2048, 2052], "brain": brain.astype(np.float32)}
    inputs = {"x": x, "i": np.int64([2049, 2051]), "model": np.float32([1])}
    agree(nnc, parse(text), inputs, expected, device, tolerance=0)
    if device == "cpu":
        nnc("model.onnx", "-o", "again.onnx")
        again = runtime(onnx.load(nnc.folder / "again.onnx"))(inputs)
        for name, array in expected.items():
            np.testing.assert_array_equal(again[name], array)


def test_attention_with_weights_in_16_bits_is_fused(nnc):
    text = """(float16[N, T, 8] x) => (y) { k = Transpose<perm=[0, 2, 1]>(x) s = MatMul(x, k)
        same = Cast<to=10>(s) wide = Cast<to=1>(same) p = Softmax(wide) h = Cast<to=10>(p)
        y = MatMul(h, x) }"""
    assert "attention" in nnc("plan", save(nnc, parse(text))).stdout


def test_a_gradient_passes_through_a_cast_to_16_bits(nnc):
    text = "(float[N, 2] x) => (y) { p = MatMul(x, w) h = Cast<to=10>(p) y = Cast<to=1>(h) }"
    save(nnc, parse(text, w=np.float32([[0.1], [0.2]])), "inner.onnx")
    source = 'input x: ff(2)\noutput y = x -> onnx("inner.onnx")\ntrain mean(y) with sgd(1)'
    with Interpreter(nnc.write("outer.nn", source)) as interpreter:
        assert interpreter.run({"x": [[1, 0]]})["y"] == np.float16(0.1)
        interpreter.call("gradient")
        assert interpreter["y.w.gradient"].tolist() == [[1], [0]]


def test_bad_data_is_reported(nnc, device):
    text = """(int64[N] i, float[M] x, uint8[2] u) => (y, f) {
        g = Gather(table, i) y = Add(g, x) f = Cast<to=1>(u) }"""
    model = nnc.compile(save(nnc, parse(text, table=np.float32([1, 2, 3]))), device=device)
    good = {"i": np.array([-3, 2]), "x": np.zeros(2, np.float32), "u": np.uint8([0, 255])}
    assert model.run(good, outputs=["y"])["y"].tolist() == [1, 3]
    for change, message in [
        ({"i": np.array([0, 3])}, "has an index outside an axis of length 3"),
        ({"i": np.array([0, 2**32])}, "has an index outside an axis of length 3"),
        ({"x": np.zeros(3, np.float32)}, "must be 1 or max(m_size, n_size)"),
        ({"u": np.array([0, 256])}, "256"),
    ]:
        assert (
            message in model.command("run", *model.bind("--input", good | change), status=1).stderr
        )


def test_two_updates_for_one_element_are_reported(nnc):
    text = "(float[3] x, int64[2] i, float[2] u) => (y) { y = ScatterElements(x, i, u) }"
    with pytest.raises(Refused):
        interpret(nnc, save(nnc, parse(text)), {"x": normal(3), "i": [1, -2], "u": normal(2)})


def test_external_data_stays_in_its_folder(nnc):
    model, x = parse(DENSE, **WEIGHTS), normal(1, 3)
    expected = evaluate(model, {"x": x})["y"]
    path = nnc.write("inner/model.onnx", b"")
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    np.testing.assert_allclose(interpret(nnc, path, {"x": x})["y"], expected, atol=1e-6)

    data = (path.parent / "weights.bin").read_bytes()
    outside = nnc.write("outside.bin", data)
    (path.parent / "link.bin").symlink_to(outside)
    nnc.write("inner/short.bin", data[:5])
    (path.parent / "up").symlink_to(nnc.folder)
    (path.parent / "beside.bin").symlink_to(nnc.write("inner2/weights.bin", data))
    os.mkfifo(path.parent / "pipe")
    for location, message in [
        ("up/outside.bin", "outside the model's folder"),
        ("beside.bin", "outside the model's folder"),
        ("./up/inner/../outside.bin", "outside the model's folder"),
        ("pipe", "not a regular file"),
        ("../outside.bin", "outside the model's folder"),
        (str(outside), "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("short.bin", "cut short"),
        ("absent.bin", "No such file"),
    ]:
        for tensor in model.graph.initializer:
            next(e for e in tensor.external_data if e.key == "location").value = location
        assert message in nnc.error("check", save(nnc, model, "inner/model.onnx"))


def field(number, contents):
    """A length-delimited protobuf field."""
    length, size = b"", len(contents)
    while size >= 128:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + contents


def test_files_that_are_not_models(nnc):
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))  # a node with an attribute that is a graph
    for contents, message in [
        (b"", "not an ONNX model"),
        (parse(DENSE, **WEIGHTS).SerializeToString()[:60], "cut short"),
        (b"version https://git-lfs\noid sha256:0\n", "Git LFS pointer"),
        (field(7, graph), "nested too deeply"),
    ]:
        assert message in nnc.error("check", nnc.write("bad.onnx", contents))


def test_a_function_that_calls_itself(nnc):
    function = '<domain: "own", opset_import: ["": 18]> f (a) => (b) { t = own.f(a) b = own.f(t) }'
    text = "(float[2] x) => (y) { y = own.f(x) }"
    assert "nested more than" in refusal(nnc, text, functions=function)


def test_damaged_files_never_crash(nnc):
    text = """(float[N, 2, 5, 5] x) => (y) {
        c = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w) p = MaxPool<kernel_shape=[2, 2]>(c)
        r = Reshape(p, shape) t = Transpose<perm=[1, 0]>(r) y = Gather<axis=0>(t, shape) }"""
    model = parse(text, w=np.ones((1, 2, 1, 1), np.float32), shape=[0, -1])
    model.graph.node.append(helper.make_node("Softmax", ["y"], ["z"], axis=1))
    whole, generator = model.SerializeToString(), random.Random(0)
    nnc("check", nnc.write("whole.onnx", whole))
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[generator.randrange(len(damaged))] = generator.choice([0, 1, 2, 3, 7, 127, 255])
        done = nnc("plan", nnc.write("damaged.onnx", bytes(damaged)), status=None)
        assert done.returncode in (0, 1), done.stderr


def test_the_manual_lists_every_operator():
    sources = "".join(path.read_text() for path in (ROOT / "frontend/onnx/operators").glob("*.c"))
    known = set(re.findall(r'(?:REDUCE\(|\{)"(?:[\w.]+\.)?(\w+)", (?:import_|TAKES_)', sources))
    table = (ROOT / "docs/onnx.md").read_text().split("| Family | Operators |")[1].split("\n\n")[0]
    assert {name for line in table.splitlines()[2:] for name in line.split("|")[2].split()} == known
