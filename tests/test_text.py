"""A name, comment or path stays text in all that nnc writes, whatever it holds."""

import csv
import io
import json
import os
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx_graphs import evaluate, normal, parse, rename, save
from onnx_suite import execute
from safetensors.numpy import load_file, save_file

# Ends a comment, string, tag or label in C, dot, XML and JSON, and is a format for printf.
BARE = "*/ '); é ]> </b><script>&lt;&x; %s%n {left} ??/ \\N \\"
QUOTED = f'" {BARE}'
LINES = f"{QUOTED}\n#error escaped\r\x1b[2J\\"

NAMED = f"""
    # {QUOTED}
    input x: rnn(2)
    target t: rnn(2)
    hidden = x -> conv1d(2, 3, padding = same, name = "NAME") -> tanh
    output y = hidden -> gru(2, name = "NAME ")
    train mse(y, t) with adam()
"""


def odd_onnx(nnc, text=LINES):
    """Has `text` wherever ONNX has a name."""
    graph = """(float[N, 3] x, int64[N] i) => (y) {
        h = MatMul(x, w) g = Gather(w, i) y = Add(h, g) }"""
    model = rename(parse(graph, w=normal(3, 2)), {name: text + name for name in "xiwhgy"})
    model.doc_string = model.producer_name = model.graph.name = text
    for node in model.graph.node:
        node.name = node.doc_string = text
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = text
    return model, save(nnc, model, "1 \"odd' $(name).onnx")


def words_in_picture(path):
    root = ElementTree.parse(path).getroot()
    tags = {element.tag.partition("}")[2] for element in root.iter()}
    assert tags <= {"svg", "g", "title", "polygon", "path", "text"}
    return " ".join("".join(root.itertext()).split())


# ---- C, CUDA and the header ----


@pytest.mark.slow_on_cuda
def test_a_layers_name_changes_nothing_but_the_names_of_its_weights(nnc, compile_model):
    data, results = {"x": normal(2, 4, 2), "t": normal(2, 4, 2, seed=1)}, []
    for name in "plain", BARE:
        model = compile_model(NAMED.replace("NAME", name), "-O0")
        start = load_file(model.train(data, "--epochs", 1))
        assert f"{name}.weight" in start
        weights = {k: normal(*v.shape) for k, v in start.items() if k.startswith(name)}
        save_file(weights, nnc.folder / "given", {LINES: LINES})
        results.append(model.run({"x": data["x"]}, "--weights", "given"))
    np.testing.assert_array_equal(*results)
    # Metadata is embedded too, and comes back in the next save.
    model = compile_model(NAMED.replace("NAME", BARE), "-O0", "--weights", "given")
    assert metadata_of(model.train(data))[LINES] == LINES
    subprocess.run(
        ["cc", "-std=c99", "-Werror", "-fsyntax-only", nnc.folder / "model.h"], check=True
    )


def metadata_of(path):
    contents = path.read_bytes()
    return json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])["__metadata__"]


def test_onnx_names_in_code_messages_and_json(nnc, device):
    model, path = odd_onnx(nnc)
    inputs = {LINES + "x": normal(2, 3), LINES + "i": np.array([0, 2])}
    actual = execute(nnc, path, inputs, [LINES + "y"], device)
    np.testing.assert_allclose(actual[LINES + "y"], evaluate(model, inputs)[LINES + "y"], atol=1e-6)

    library = nnc.compile(path, device=device)
    subprocess.run(
        ["cc", "-std=c99", "-Werror", "-fsyntax-only", nnc.folder / "model.h"], check=True
    )
    facts = json.loads(nnc("info", "model.so", "--json").stdout)
    assert LINES + "w" in [tensor["name"] for tensor in facts["tensors"]]
    nnc.write("input1.npy", np.array([0, 3]))
    files = [f"{name}=input{number}.npy" for number, name in enumerate(inputs)]
    message = library.command("run", "--input", *files, status=1).stderr
    assert "outside an axis" in message and "\x1b" not in message + nnc("info", "model.so").stdout


def test_names_survive_the_irs_text(nnc):
    nnc(odd_onnx(nnc)[1], "--emit", "ir", "-o", "odd.ir")
    nnc("odd.ir", "--target", "cpu", "-O0")
    facts = json.loads(nnc("info", "odd.so", "--json").stdout)
    assert {LINES + name for name in "xiwy"} <= {tensor["name"] for tensor in facts["tensors"]}


def test_the_name_of_a_value_cannot_drive_the_terminal(nnc):
    source = """module m f32
        input @x: f32[4]
        output @y: f32[4]
        function run {
            %"a\\033[2Jb" = exp @x : f32[4]
            @y = %"a\\033[2Jb"
        }"""
    assert "a?[2Jb" in nnc("plan", nnc.write("m.ir", source)).stdout


def test_any_word_of_the_librarys_own_code_can_name_a_tensor(nnc):
    source = "model m\ninput x: rnn(1)\noutput y = x -> dense(1)\ntrain mean(y) with sgd(lr = 1)"
    nnc(nnc.write("m.nn", source), "--emit", "c", "-o", "sources", "--target", "cpu", "-O0")
    calls = (nnc.folder / "sources/library.c").read_text().partition("m_create(")[2]
    words = set(re.findall(r"\b[a-z_]\w*", re.sub("//.*", "", calls))) - {"model", "x", "y", "z"}
    assert {"nnc_instance", "m_model", "batch", "loss"} <= words
    words = sorted(words - {"const", "return", "true", "false", "input", "output", "target"})
    inputs = "".join(f"input {word}: ff(1)\n" for word in words)
    source = source.replace("train", f"{inputs}output z = concat({', '.join(words)})\ntrain")
    data = {word: np.float32([[place]]) for place, word in enumerate(words)}
    results = nnc.compile(source, "-O0").run(data | {"x": normal(1, 1, 1)}, outputs=["z"])
    assert results["z"].tolist() == [list(range(len(words)))]


@pytest.mark.parametrize("name", ["call", "i0", "int", "row", "batch"])
def test_a_size_in_the_ir_cannot_take_a_name_that_is_in_use(nnc, name):
    path = nnc.write("m.ir", f"module m f32\nsize batch\nsize {name}\n")
    assert re.search("m.ir:3:.*(must end in|declared twice)", nnc.error(path))


@pytest.mark.parametrize(
    "name",
    ["training.step", "optimizer.y.weight.exp_avg", "y.weight.gradient", "__metadata__", "x"],
)
def test_a_parameter_cannot_take_the_name_of_another_variable(nnc, name):
    layer, _, parameter = name.rpartition(".")
    declaration = f"param {parameter}: [1] = 3"
    use = (
        f'output z = x -> shift(name = "{layer}")'
        if layer
        else f"{declaration}\noutput z = x + {name}"
    )
    source = f"""
        def shift(given) {{
            {declaration}
            return given + {parameter}
        }}
        input x: ff(1)
        output y = x -> dense(1)
        {use}
        train mse(y, z) with adam()"""
    assert re.search("error: .*(reserved|already)", nnc.error("check", nnc.write("m.nn", source)))


@pytest.mark.parametrize("name", ["training.loss", "w.gradient", "w.packed"])
def test_an_onnx_input_may_have_a_name_that_means_something_in_training(nnc, name):
    model = parse("(float[N, 3] x) => (y) { y = MatMul(x, w) }", w=normal(3, 16))
    model, inputs = rename(model, {"x": name}), {name: normal(2, 3)}
    actual = execute(nnc, save(nnc, model), inputs, ["y"], "cpu")
    np.testing.assert_allclose(actual["y"], evaluate(model, inputs)["y"], atol=1e-6)


def test_names_must_be_utf8(nnc):
    nnc.write("m.nn", 'input x: ff(1) # é\noutput y = x -> dense(1, name = "é")'.encode("cp1252"))
    assert re.search("m.nn:2:.* not UTF-8", nnc.error("check", "m.nn"))
    path = odd_onnx(nnc, "ÿ")[1]
    path.write_bytes(path.read_bytes().replace("ÿ".encode(), b"\xff\xff"))
    assert "not UTF-8" in nnc.error("check", path)
    assert "not UTF-8" in nnc.error(nnc.write("m.ir", 'module m f32\ninput @"\\377": f32[1]\n'))


# ---- Pictures ----


def test_pictures_of_layers(nnc):
    nnc("check", nnc.write("<m>&.nn", NAMED.replace("NAME", BARE)), "--graph", "m.svg")
    assert BARE in words_in_picture(nnc.folder / "m.svg")


def test_pictures_of_operations(nnc):
    nnc("check", odd_onnx(nnc)[1], "--graph", "m.svg")
    assert "]> </b><script>&lt;&x; %s%n" in words_in_picture(nnc.folder / "m.svg")


# ---- Tables ----


@pytest.mark.parametrize("output", ["y.csv", "y.tsv", "/dev/stdout"])
def test_no_written_cell_is_a_formula_however_a_spreadsheet_splits_it(nnc, output):
    classes = ["=1", "+1", "-1", "@a", "\t=1", "a;=1", "a,=1", "a\n=1", 'a;"=1', " =1", "a-b"]
    graph = parse(f"(float[N, {len(classes)}] x) => (y) {{ y = Abs(x) }}")
    name = "y,=1;=1\n=1" if output == "/dev/stdout" else "y"
    path = save(nnc, rename(graph, {"y": name}))
    metadata = {"classes": json.dumps({"label": classes})}
    save_file({}, nnc.folder / "w", metadata)
    nnc.write("x.npy", np.zeros((1, len(classes)), np.float32))
    flags = ["--output", output] if name == "y" else []
    done = nnc("run", path, "-O0", "--weights", "w", "--input", "x.npy", *flags)
    text = done.stdout or (nnc.folder / output).read_text()
    assert "a-b" in text
    for delimiter in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))]


# ---- Make, and other programs ----


def depend_on(nnc, name, status=0):
    """Compiles a model that imports a file of that name, with a depfile."""
    save(nnc, parse("(float[N, 1] x) => (y) { y = Abs(x) }"), name)
    nnc.write("m.nn", f'input x: ff(1)\noutput y = x -> onnx("{name}")')
    return nnc("m.nn", "--emit=ir", "-o", "out.ir", "--depfile", "out.d", status=status)


@pytest.mark.parametrize("name", ["a;>ran", "a|b", "a\tb", "a\\", "a(b)"])
def test_a_depfile_refuses_what_make_would_misread(nnc, name):
    assert "a depfile cannot name" in depend_on(nnc, name, status=1).stderr
    assert not (nnc.folder / "out.d").exists()


@pytest.mark.parametrize("name", ["$(shell >ran) a", "a!=>ran", "a (1) é'%.onnx", "a&", ".IGNORE"])
def test_a_path_in_a_depfile_is_only_a_prerequisite(nnc, name):
    depend_on(nnc, name)
    nnc.write("Makefile", "out.ir:\n\tfalse\ninclude out.d\n")
    assert subprocess.run(["make"], cwd=nnc.folder).returncode == 0
    assert subprocess.run(["make", f"--what-if={name}"], cwd=nnc.folder).returncode == 2
    assert not (nnc.folder / "ran").exists()


def test_no_path_or_setting_passes_through_a_shell(nnc):
    odd = "a b'\"é;>ran;$(>ran)`>ran`"
    (nnc.folder / odd).mkdir()
    source = nnc.write(f"{odd}/{odd}.nn", "input x: ff(1)\noutput y = x * 2")
    variables = {"TMPDIR": str(nnc.folder / odd), "SHELL": "/bin/false"}
    for ending in ".so", ".a":
        nnc(source, "-o", source.with_suffix(ending), "--target", "cpu", "-O0", env=variables)
    nnc.write("x.npy", np.float32([[2]]))
    assert nnc("run", source.with_suffix(".so"), "--input", "x.npy").stdout.endswith("\n4\n")
    assert "cannot run 'true;>ran'" in nnc.error(source, "--target", "cpu", env={"CC": "true;>ran"})
    assert not list(nnc.folder.rglob("ran"))


def test_an_import_does_not_wait_on_a_pipe(nnc):
    os.mkfifo(nnc.folder / "pipe")
    nnc.write("m.nn", 'input x: ff(1)\noutput y = x -> onnx("pipe")')
    assert "not a regular file" in nnc.error("check", "m.nn")
