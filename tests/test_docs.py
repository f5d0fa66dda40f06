"""Runs the examples of the README and of docs/, each page's in order and in one folder.

A block's language says how it is run, and a file name after the language saves it for the blocks
that follow. A `console` block has commands after `$ `, each with lines that it must print.
`text` is not an example. `<!-- not run: REASON -->` on the line above excuses one.
"""

import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from media import read_png, wav, write_classes
from onnx_graphs import normal, parse, rename, save
from safetensors.numpy import load_file, save_file

from helpers import BUILD, ROOT, TIMEOUT, cuda_skip_reason, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)? *```(\S*) *(\S*)\n((?:.*\n)*?) *```$", re.MULTILINE)


@dataclass
class Example:
    language: str
    file: str
    text: str


def examples_in(page):
    blocks = BLOCK.findall(page.read_text())
    return [Example(*rest) for excused, *rest in blocks if not excused and rest[0] != "text"]


# ---- What the pages suppose that the reader has ----

STEM = """
    const classes = 3
    input signal: rnn(12)
    target label: ff(1, dtype = i32)
    output probs = signal -> global_avgpool -> dense(classes) -> softmax
    train cross_entropy(probs, label) with sgd(lr = 0.1)
"""
LINE = "input x: ff(7)\ntarget t: ff(1)\noutput y = x -> dense(1)\ntrain mse(y, t) with sgd(0.1)"


def write_table(nnc, name, header, rows):
    nnc.write(name, "".join(f"{','.join(map(str, row))}\n" for row in [header.split(), *rows]))


def signals(nnc):
    nnc.write("x.npy", normal(6, 4, 12))
    nnc.write("y.npy", np.arange(6) % 3)


def train(nnc, name, source, *data, output=None):
    nnc.write(f"{name}.nn", source)
    nnc("train", f"{name}.nn", "-O0", "--data", *data, "-o", output or f"{name}.safetensors")


def stem(nnc, weights="trained.safetensors"):
    signals(nnc)
    train(nnc, "stem", STEM, "signal=x.npy", "label=y.npy", output=weights)


def cars(nnc):
    header = "cylinders displacement horsepower weight acceleration year origin mpg"
    for name in "cars.csv", "new.csv":
        write_table(nnc, name, header, normal(20, 8))


def for_c_api(nnc):
    stem(nnc)
    nnc("stem.nn", "-o", "stem.so", "--target", "cpu", "-O0")


def for_cli(nnc):
    stem(nnc)
    cars(nnc)
    train(nnc, "fit", LINE, "x=cars.csv:1..7", "t=cars.csv:mpg")


def for_debugging(nnc):
    x = normal(100, 16)
    x[41] = 0
    nnc.write("x.npy", x)
    nnc.write("label.npy", np.arange(100) % 4)


def for_ensembles(nnc):
    cars(nnc)
    nnc.write("x.npy", normal(20, 7))
    nnc.write("t.npy", normal(20, 1))


def for_media(nnc):
    write_classes(nnc, "pets/train")
    write_classes(nnc, "pets/test", seed=1)
    for number, word in enumerate(["no", "no", "yes", "yes"]):
        nnc.write(f"words/{word}/{number}.wav", wav(np.float32(normal(100 + 30 * number))))


def for_onnx(nnc):
    text = """(int64[batch_size, time] input_ids) => (last_hidden_state) {
        last_hidden_state = Gather(table, input_ids) }"""
    save(nnc, parse(text, table=normal(5, 4)))
    nnc.write("ids.npy", np.array([[0, 4, 2]]))
    text = "(float[batch_size, 1, 2, 2] x, float[4] scales) => (y) { y = Resize(x, , scales) }"
    save(nnc, parse(text), "upscale.onnx")
    nnc.write("scales.npy", np.float32([1, 1, 2, 2]))
    text = "(float[N, 3, 224, 224] x) => (y) { p = GlobalAveragePool(x) y = Relu(p) }"
    save(nnc, rename(parse(text), {"p": "pooled"}), "backbone.onnx")


def for_tutorial(nnc):
    nnc.write("draw_shapes.py", (ROOT / "models/draw_shapes.py").read_text())


def for_recipes(nnc):
    follow(nnc, ROOT / "docs/tutorial.md")
    random = np.random.default_rng(0)
    area, rooms, age = random.uniform([40, 1, 0], [200, 6, 80], (400, 3)).round().T
    price = (3000 * area + 9000 * rooms - 800 * age + random.normal(0, 15000, 400)).round()
    sold = np.where(price < 200_000, "yes", "no")
    rows = np.column_stack([area, rooms, age, price, sold])
    write_table(nnc, "houses.csv", "area rooms age price sold", rows)
    shapes = {"0.weight": (8, 3), "0.bias": (8,), "2.weight": (1, 8), "2.bias": (1,)}
    weights = {name: np.float32(normal(*shape)) for name, shape in shapes.items()}
    save_file(weights, nnc.folder / "torch.safetensors")


def for_training(nnc):
    source = STEM.replace("signal", "x").replace("label", "y").replace("rnn(12)", "ff(4)")
    nnc.write("iris.nn", source.replace("global_avgpool", 'dense(4, name = "body")'))
    rows = normal(21, 4)
    species = ["setosa", "versicolor", "virginica"] * 7
    for name in "iris.csv", "held.csv":
        write_table(nnc, name, "a b c d species", np.column_stack([rows, species]))
    write_table(nnc, "new.csv", "a b c d", rows)


GIVEN = {
    "README": signals,
    "c-api": for_c_api,
    "cli": for_cli,
    "cuda": lambda nnc: nnc.write("model.nn", "input x: ff(2)\noutput y = x -> dense(2)"),
    "debugging": for_debugging,
    "ensembles": for_ensembles,
    "install": lambda nnc: stem(nnc, "stem.safetensors"),
    "ir": lambda nnc: nnc.write("mlp.nn", (ROOT / "models/mlp.nn").read_text()),
    "media": for_media,
    "onnx": for_onnx,
    "recipes": for_recipes,
    "training": for_training,
    "tutorial": for_tutorial,
}
C_VARIABLES = """
    enum { batch = 2, time = 4 };
    float signal[batch * time * 12] = {0}, probs[batch * 9], loss;
    int32_t label[batch] = {0};
"""


# ---- Running them ----


def run(nnc, *command):
    variables = environment() | {
        "PATH": f"{nnc.program.parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "python"),
        "OMPI_MCA_pml": "ob1",  # the ranks talk through shared memory alone
        "OMPI_MCA_btl": "self,vader",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    done = subprocess.run(
        command, cwd=nnc.folder, env=variables, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-2000:]}{done.stderr}"
    return done


def run_model(nnc, example):
    assert nnc("check", nnc.write(example.file or "example.nn", example.text)).stderr == ""


def run_ir(nnc, example):
    nnc(nnc.write("example.ir", example.text), "--target", "cpu", "--emit", "c")


def run_shell(nnc, example):
    lacking = {
        "--arch": cuda_skip_reason(),
        "mpirun": not (BUILD / "libnnc_mpi.so").exists() and "this build has no MPI",
        "x86-64": platform.machine() != "x86_64" and "it names another processor",
    }
    for word, reason in lacking.items():
        if reason and word in example.text:
            pytest.skip(reason)
    run(nnc, "bash", "-euo", "pipefail", "-c", example.text)


def outline(line):
    """Figures depend on the machine, and the widths of columns on the figures."""
    return re.sub(r"-?\d[\d.]*(e[-+]\d+)?", "0", line).split()


def run_console(nnc, example):
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", example.text, re.MULTILINE):
        printed = run(nnc, "bash", "-c", f"{command} 2>&1 || true").stdout
        rest = map(outline, printed.splitlines())
        for line in shown.splitlines():
            assert line.strip() in ("", "...") or outline(line) in rest, f"{line}\n\n{printed}"


def run_libnnc_program(nnc, example):
    libnnc = [f"-I{BUILD}/include/nnc-compiler", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lnnc"]
    run(nnc, "cc", "-Werror", nnc.write("example.c", example.text), *libnnc, "-lm", "-o", "example")
    assert run(nnc, "./example").stderr == ""


def run_c(nnc, example):
    """Statements, after the #include of a model's header. They must print no error."""
    if example.file:  # a whole program, which a later block builds
        return nnc.write(example.file, example.text)
    include, _, body = example.text.partition("\n")
    if include == "#include <libnnc.h>":
        return run_libnnc_program(nnc, example)
    library = "./" + re.search(r'"(\w+)\.h"', include)[1] + ".so"
    program = f"#include <stdio.h>\n{include}\nint main(void)\n{{{C_VARIABLES}{body}}}\n"
    run(nnc, "cc", "-Werror", nnc.write("example.c", program), library, "-o", "example")
    assert run(nnc, "./example").stderr == ""


def run_python(nnc, example):
    run(nnc, sys.executable, nnc.write("example.py", example.text))


def run_make(nnc, example):
    nnc.write("Makefile", example.text)
    run(nnc, "make")
    run(nnc, "make", "--question")


def run_cmake(nnc, example):
    head = "cmake_minimum_required(VERSION 3.22)\nproject(example C)\n"
    nnc.write("CMakeLists.txt", head + example.text)
    nnc.write("app.c", '#include "stem.h"\nint main(void) { return *stem_error(); }\n')
    run(nnc, "cmake", "--install", BUILD, "--prefix", "prefix")
    run(nnc, "cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={nnc.folder / 'prefix'}")
    run(nnc, "cmake", "--build", "out")


RUNNERS = {
    "nnc": run_model,
    "ir": run_ir,
    "sh": run_shell,
    "console": run_console,
    "c": run_c,
    "python": run_python,
    "make": run_make,
    "cmake": run_cmake,
}


def follow(nnc, page):
    if page.stem in GIVEN:
        GIVEN[page.stem](nnc)
    for example in examples_in(page):
        RUNNERS[example.language](nnc, example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_block_has_a_language_and_each_link_a_target(page):
    text = page.read_text()
    assert 2 * len(BLOCK.findall(text)) == text.count("```")
    assert {example.language for example in examples_in(page)} <= RUNNERS.keys()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert anchor in slugs, f"{path}#{anchor}"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples_in(page) and page.stem not in ("tutorial", "recipes")],
    ids=lambda page: page.stem,
)
def test_examples(nnc, page):
    follow(nnc, page)


def scores(nnc, name, *data):
    flags = "--weights", f"{name}.safetensors", "--json", "--data"
    return json.loads(nnc("evaluate", f"{name}.nn", *flags, *data).stdout)


def test_the_tutorial_ends_in_a_program_that_knows_its_shapes(nnc):
    follow(nnc, ROOT / "docs/tutorial.md")
    flags = "--weights", "shapes.safetensors", "--input", "shapes/test", "--classes"
    rows = [line.split(",") for line in nnc("run", "shapes.nn", *flags).stdout.split()[1:]]
    assert np.mean([f"/{name}/" in path for path, name, _ in rows]) > 0.95
    for path, name, score in rows[::10]:
        said, chance = run(nnc, "./classify", path).stdout.split()
        assert (said, float(chance)) == (name, pytest.approx(float(score), abs=1e-4))


@pytest.mark.slow
def test_the_recipes_do_what_they_say(nnc):
    follow(nnc, ROOT / "docs/recipes.md")

    def table(name, **options):
        return np.loadtxt(nnc.folder / name, delimiter=",", **options)

    prices = table("houses.csv", skiprows=1, usecols=3)
    assert np.abs(table("guesses.csv") - prices).mean() < 20_000
    assert np.allclose(table("again.csv"), table("guesses.csv"), rtol=1e-4)
    answers = table("answers.csv", skiprows=1, usecols=1, dtype=str)
    assert np.mean((answers == "yes") == (prices < 200_000)) > 0.9
    houses = "house=houses.csv:area..age", "price=houses.csv:price"
    assert 0.85 < scores(nnc, "ceiling", *houses)["metrics"]["under"] < 0.95

    drawn, truth = (
        read_png(nnc.folder / name / "square/000.png") for name in ("outlines", "shapes/masks/test")
    )
    assert np.mean(drawn[..., 0] == truth[..., 0]) > 0.95
    assert scores(nnc, "corners", "few")["accuracy"] > 0.95
    for old, new, frozen in ("shapes", "corners", "body.2.0"), ("price", "lora", "guess.0"):
        before, after = (load_file(nnc.folder / f"{name}.safetensors") for name in (old, new))
        assert np.array_equal(before[f"{frozen}.weight"], after[f"{frozen}.weight"])

    nnc.write("sensor.npy", np.array([[[0.1, 0.5], [0.2, 0.4], [0.9, 0.1]]]))
    nnc("run", "alarm.nn", "-O0", "--input", "sensor.npy", "--output", "whole.csv")
    assert np.allclose(table("levels.txt"), table("whole.csv"), atol=1e-5)
