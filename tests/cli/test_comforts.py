"""--depfile, nnc info, nnc check --graph, the manual page and completion."""

import json
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from helpers import ROOT

FILTER = """
    input x: rnn(2)
    target t: rnn(1)
    output y = x -> conv1d(1, 3, stride = 2, padding = causal)
    train mse(y, t) with adam()
"""
MIXED = """
    input image: cnn(3)
    input style: ff(8)
    seen = image -> conv2d(8, 3) -> relu -> conv2d(8, 3) -> relu
    output y = (seen + style) -> softmax(over = batch)
"""


def shell(nnc, *command, status=0):
    done = subprocess.run(command, cwd=nnc.folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, "")
    return done.stdout


def write_onnx(path):
    """x + w + b, with w in a file of its own."""
    make = onnx.helper
    x, b, y = (make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xby")
    weight = onnx.numpy_helper.from_array(np.float32([1, 2]), "w")
    graph = make.make_graph([make.make_node("Sum", list("xwb"), ["y"])], "g", [x, b], [y], [weight])
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 13)])
    onnx.save(model, path, save_as_external_data=True, location="w.data", size_threshold=0)


# ---- --depfile ----


def test_make_follows_a_depfile(nnc):
    nnc.write("a model.nn", "input x: ff(1)\noutput y = x -> dense(1, bias = false)")
    weights = nnc.folder / "odd $name #1: a.safetensors"
    save_file({"y.weight": np.float32([[1]])}, weights)
    nnc("a model.nn", "--emit=ir", "-o", "out.ir", "--weights", weights.name, "--depfile", "out.d")
    nnc.write("Makefile", "out.ir:\n\ttrue\ninclude out.d\n")
    shell(nnc, "make", "--question", status=0)
    for changed in ["a model.nn", weights.name]:
        shell(nnc, "make", "--question", f"--what-if={changed}", status=1)
    weights.unlink()
    shell(nnc, "make")


def test_a_depfile_names_external_data_and_bindings(nnc):
    write_onnx(nnc.folder / "sum.onnx")
    nnc.write("b.npy", np.float32([3, 4]))
    command = ["sum.onnx", "--bind", "b=b.npy", "--emit=ir", "-o", "out.ir", "--depfile"]
    nnc(*command, "out.d")
    rule = (nnc.folder / "out.d").read_text().replace("\\\n", "").splitlines()[0]
    assert rule.split() == ["out.ir:", "sum.onnx", "b.npy", str(nnc.folder.resolve() / "w.data")]
    for taken in ["out.ir", "sum.onnx", "b.npy", "w.data"]:
        before = (nnc.folder / taken).read_bytes()
        assert taken in nnc.error(*command, taken, status=2)
        assert (nnc.folder / taken).read_bytes() == before
    assert "needs -o" in nnc.error("sum.onnx", "--emit=ir", "--depfile", "out.d", status=2)


def test_a_depfile_and_a_picture_follow_onnx_inside_a_model(nnc):
    make = onnx.helper
    x, y = (make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 2]) for name in "xy")
    graph = make.make_graph([make.make_node("Tanh", ["x"], ["y"])], "g", [x], [y])
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 13)])
    nnc.write("models/inner.onnx", model.SerializeToString())
    nnc.write("models/outer.nn", 'input x: ff(2)\noutput y = x -> onnx("inner.onnx")')
    nnc("models/outer.nn", "--emit=ir", "-o", "out.ir", "--depfile", "out.d")
    assert "models/inner.onnx:" in (nnc.folder / "out.d").read_text()
    nnc("check", "models/outer.nn", "--graph", "m.dot")
    assert re.search(r"launch 1<.*<b>onnx</b>", (nnc.folder / "m.dot").read_text())


# ---- nnc info ----


def test_info(nnc):
    model = nnc.compile(FILTER, "-O0")
    text = nnc("info", model.library).stdout
    assert re.search(r"^output +y +f32 +\[batch, \(time \+ 1\) / 2, 1\]$", text, re.MULTILINE)
    assert "7 parameters" in text
    facts = json.loads(nnc("info", model.library, "--json").stdout)
    assert facts["calls"] == ["run", "evaluate", "gradient", "train_step", "stream"]
    assert (facts["optimizer"], facts["weights"], facts["cuda"]) == ("adam", "initial values", None)
    weight = {"name": "y.weight", "role": "parameter", "type": "f32", "shape": [1, 2, 3]}
    assert weight in facts["tensors"]
    assert "nnc check describes" in nnc.error("info", "model.nn")


def test_info_on_a_library_that_cannot_run_here(nnc, simulator):
    nnc.write("m.nn", "input x: ff(1)\noutput y = x -> relu")
    nnc("m.nn", "--target=cuda", "--arch=sm_90")
    older = {"NNC_GPUSIM_ARCH": "sm_80"}
    facts = json.loads(nnc("info", "m.so", "--json", device="cuda", env=older).stdout)
    assert (facts["cuda"], facts["cpu"], facts["device"]) == ("sm_90", None, None)
    assert "sm_80" in facts["problem"]


# ---- --graph ----


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_picture_shows_layers_preprocessors_and_the_plans_launches(nnc, target):
    nnc.write("m.nn", MIXED)
    table = nnc("check", "m.nn", "--graph", "m.svg", "--device", target).stdout
    assert table == nnc("check", "m.nn").stdout
    picture = ElementTree.parse(nnc.folder / "m.svg")
    words = " ".join("".join(picture.getroot().itertext()).split())
    assert "repeat_over_pixels (inserted)" in words
    assert "cnn [batch, 8, height - 4, width - 4]" in words
    assert words.count("relu") == 2

    nnc("check", "m.nn", "--graph", "m.dot", "--device", target)
    cards = (nnc.folder / "m.dot").read_text().splitlines()
    launches = json.loads(nnc("plan", "m.nn", "--device", target, "--json").stdout)["launches"]
    assert len(set(re.findall(r">launch (\d+)<", "".join(cards)))) == len(launches) > 1
    for name in ["seen.0", "seen.1"]:
        number = 1 + [name in each["layers"] for each in launches].index(True)
        assert f">launch {number}<" in next(card for card in cards if name in card)


def test_a_picture_shows_windows_and_keeps_branches_side_by_side(nnc):
    source = """
        input image: cnn(4, 32, 32)
        def unit(x, kernel) = x -> conv2d(8, kernel, padding = same) -> relu
        def mixed(x) = concat(unit(x, 1), x -> unit(1) -> unit(3), x -> unit([1, 5]) -> unit(3))
        small = image -> conv2d(8, 3, stride = 2, groups = 2) -> maxpool2d(2, stride = [1, 2])
        wide = small -> repeat(3, mixed) -> conv2d(8, 3, dilation = 2)
        output y = wide -> conv2d_transpose(2, 4, stride = 2)
    """
    nnc("check", nnc.write("m.nn", source), "--graph", "m.dot", "--device", "cuda")
    text = (nnc.folder / "m.dot").read_text()
    assert set(re.findall(r">kernel ([^<]*)", text)) == {
        *["1×1", "3×3", "1×5", "3×3, dilation 2"],
        *["3×3, stride 2", "2×2, stride 1×2", "4×4, stride 2"],
    }
    layout = subprocess.check_output(["dot", "-Tplain", nnc.folder / "m.dot"], text=True)
    nodes = [line.split()[2:5] for line in layout.splitlines() if line.startswith("node ")]
    widest = max(float(width) for _, _, width in nodes)
    assert float(layout.split()[2]) < 4 * widest


def test_pictures_of_onnx_and_without_graphviz(nnc):
    write_onnx(nnc.folder / "sum.onnx")
    nnc("check", "sum.onnx", "--graph", "sum.png")
    assert (nnc.folder / "sum.png").read_bytes().startswith(b"\x89PNG")
    stem, nowhere = ROOT / "models/stem.nn", {"PATH": str(nnc.folder)}
    assert "need graphviz" in nnc.error("check", stem, "--graph", "m.svg", env=nowhere)
    assert not (nnc.folder / "m.svg").exists()
    nnc("check", stem, "--graph", "m.dot", env=nowhere)
    assert ".svg, .png" in nnc.error("check", stem, "--graph", "m.txt", status=2)


# ---- The manual page and completion ----


def test_the_manual_page_says_all_that_help_does(nnc):
    nnc.write("nnc.1", nnc("--man-page").stdout)
    page = shell(nnc, "groff", "-man", "-ww", "-Tascii", "-rLL=200n", "-P-cbou", "nnc.1")
    page = " ".join(page.split())
    commands = set(re.findall(r"^  nnc \[?(\w+)", nnc("--help").stdout, re.MULTILINE))
    assert {"compile", "train", "info"} < commands
    for command in commands:
        for line in re.findall(r"^  .*", nnc("help", command).stdout, re.MULTILINE):
            assert " ".join(line.split()) in page


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("ch", ["check", "chart.nn"]),
        ("--ver", ["--version"]),
        ("help tr", ["train"]),
        ("check m.nn --g", ["--graph"]),
        ("m.nn --dep", ["--depfile"]),
        ("m.nn --emit c", ["cuda", "c"]),
        ("m.nn --emit = p", ["ptx"]),
        ("m.nn --dump-ir = low", ["lower"]),
        ("run m.so --device ", ["auto", "cpu", "cuda"]),
        ("plan m.nn --device ", ["cpu", "cuda"]),
        ("run m.so --weights ", []),  # so bash offers files
    ],
)
def test_completion(nnc, line, offers):
    nnc.write("chart.nn", "")
    script = nnc("--bash-completion").stdout
    script += 'COMP_WORDS=("$0" "$@") COMP_CWORD=$#; _nnc; echo "${COMPREPLY[@]}"'
    assert shell(nnc, "bash", "-c", script, "nnc", *line.split(" ")).split() == offers
