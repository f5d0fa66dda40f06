"""Every primitive's gradient against float64 central differences."""

import re
from pathlib import Path

import numpy as np
import pytest
from interpreter import Interpreter

from helpers import ROOT

MATRIX = "[3, 4]"
UNARY = ["negate", "abs", "relu", "floor", "exp", "sin", "cos", "tanh", "sigmoid", "erf"]
UNARY += ["normal_cdf", "copy"]

# Each sample is the shapes of @a and @b, and lines of IR that end in %y.
SAMPLES = {}


def sample(name, a, b, *lines):
    SAMPLES[name] = (a, b, "\n".join(lines))


def elementwise(name, operation):
    return f"%{name} = {operation} : f64{MATRIX}"


for name in [*UNARY, "round"]:
    sample(name, MATRIX, "[]", elementwise("y", f"{name} @a"))
for name in ["log", "log1p", "sqrt"]:
    sample(name, MATRIX, "[]", elementwise("x", "exp @a"), elementwise("y", f"{name} %x"))
for name in ["add", "subtract", "multiply", "divide", "minimum", "maximum"]:
    sample(name, "[3, 1]", "[1, 4]", elementwise("y", f"{name} @a, @b"))
for name in ["less", "less_equal", "equal"]:
    comparison = f"%c = {name} @a, @b : bool{MATRIX}"
    sample(name, MATRIX, "[]", comparison, elementwise("y", "select %c, @a, @b"))
for name in ["sum", "product", "minimum", "maximum"]:
    sample(f"by {name}", "[3, 2, 4]", "[]", f"%y = reduce @a by {name} axes [0, 2] : f64[1, 2, 1]")
sample("power", MATRIX, MATRIX, elementwise("x", "exp @a"), elementwise("y", "power %x, @b"))
sample("cast", MATRIX, "[]", f"%x = cast @a : f32{MATRIX}", elementwise("y", "cast %x"))
sample(
    "dropout",
    MATRIX,
    "[]",
    f"%i = index 4 * i0 + i1 : i32{MATRIX}",
    f"%r = random i32(7), %i : i32{MATRIX}",
    f"%c = less %r, i32(1073741824) : bool{MATRIX}",
    elementwise("y", "select %c, @a, f64(0)"),
)
sample(
    "a weight from a word's bits",
    MATRIX,
    "[]",
    f"%word = index 1000 * i0 + 37 * i1 : i32{MATRIX}",
    f"%raised = shift_left %word, i32(3) : i32{MATRIX}",
    f"%lowered = shift_right %raised, i32(5) : i32{MATRIX}",
    f"%field = and %lowered, i32(15) : i32{MATRIX}",
    elementwise("x", "cast %field"),
    elementwise("y", "multiply %x, @a"),
)
for half in ["f16", "bf16"]:
    sample(
        f"a factor that is rounded to {half}",
        MATRIX,
        "[]",
        f"%single = cast @a : f32{MATRIX}",
        f"%bits = to_{half} %single : i32{MATRIX}",
        f"%rounded = from_{half} %bits : f32{MATRIX}",
        elementwise("x", "cast %rounded"),
        elementwise("y", "multiply %x, @a"),
    )

sample("reshape", MATRIX, "[]", "%y = reshape @a : f64[2, 6]")
sample("concat", "[3, 1]", MATRIX, "%y = concat @a, @b, @a axis 1 : f64[3, 6]")
sample("transpose", MATRIX, "[]", "%y = view @a[i1, i0] : f64[4, 3]")
sample("reverse and pad", MATRIX, "[]", "%y = view @a[2 - i0, i1 - 2] fill 1 : f64[3, 7]")
sample("one row, repeated", MATRIX, "[]", "%y = view @a[1, i1] : f64[5, 4]")
sample("strided windows", "[11]", "[]", "%y = view @a[3 * i0 + 2 * i1 - 1] : f64[4, 3]")
sample("diagonal", "[3, 7]", "[]", "%y = view @a[i0, 2 * i0 + i1] : f64[3, 2]")
sample("spread out", "[4]", "[]", "%y = view @a[exact(i0 - 1, 3)] : f64[12]")

for name, a, b, product in [
    ("matrix product", MATRIX, "[5, 4]", "@a[i0, i2], @b[i1, i2] over [4] : f64[3, 5]"),
    ("strided", "[2, 9]", "[3, 2, 3]", "@a[i2, 2*i1+i3-1], @b[i0, i2, i3] over [2, 3] : f64[3, 5]"),
    ("long kernel", "[8]", "[5]", "@a[3 * i0 + 2 * i1 - 3], @b[i1] over [5] : f64[2]"),
    ("transposed", "[4]", "[3]", "@a[exact(i0 - i1 + 1, 2)], @b[i1] over [3] : f64[7]"),
    ("of slices", "[3, 6]", "[7]", "@a[i0, i1 + 1], @b[2 * i1] over [3] : f64[3]"),
]:
    sample(f"contract: {name}", a, b, f"%y = contract {product}")

HALVES = "%i = index i0 / 2 : i32[5]"
sample("gather", MATRIX, "[]", HALVES, "%y = gather @a[0, i1], %i[i0] axis 0 : f64[5, 4]")
sample("scatter", "[5, 4]", "[]", HALVES, elementwise("y", "scatter_add @a[0, i1], %i[i0] axis 0"))
for count in [1, 7]:
    sample(
        f"attention over {count} keys",
        f"[2, 1, {count}, 2]",
        f"[2, 1, {count}, 1]",
        f"%keys = cos @a : f64[2, 1, {count}, 2]",
        f"%first = index i2 - 4 : i32[1, 1, {count}, 1]",
        f"%end = index i0 + i2 : i32[2, 1, {count}, 1]",
        f"%bias = view @b[i0, 0, i3, 0] : f64[2, 1, 1, {count}]",
        f"%factor = sin %bias : f64[2, 1, 1, {count}]",
        f"%scored = less %bias, f64(0.5) : bool[2, 1, 1, {count}]",
        "%y = attend @a, %keys, @b, %first, %end, %scored, %bias, %factor scale 0.7 yield mix"
        f" : f64[2, 1, {count}, 1]",
    )
for direction in ["", " reverse"]:
    sample(
        f"scan{direction}",
        MATRIX,
        "[3, 1]",
        elementwise("h", f"scan @b, %y axis 1{direction}"),
        elementwise("x", "multiply %h, @a"),
        elementwise("y", "cos %x"),
    )


def write_module(folder: Path, a, b, lines):
    """A module whose loss weighs each element of %y differently."""
    shape = re.search(r"%y = .* : f64(\[.*\])", lines)[1]
    rank = shape.count(",") + 1
    position = " + ".join(f"{3 * d + 1} * i{d}" for d in range(rank))
    path = folder / "sample.ir"
    path.write_text(f"""
        module sample f64
        parameter @a: f64{a}
        parameter @b: f64{b}
        result @training.loss: f64[]
        function gradient {{
            {lines}
            %position = index {position} + 1 : f64{shape}
            %weight = sin %position : f64{shape}
            %term = multiply %y, %weight : f64{shape}
            %total = reduce %term by sum axes {list(range(rank))} : f64{[1] * rank}
            %loss = reshape %total : f64[]
            @training.loss = %loss
        }}""")
    return path


def loss_at(interpreter, name, value):
    interpreter[name] = value
    interpreter.call("gradient")
    return interpreter["training.loss"]


@pytest.mark.parametrize("which", SAMPLES)
def test_gradients_match_central_differences(which, tmp_path):
    random, step = np.random.default_rng(0), 1e-6
    with Interpreter(write_module(tmp_path, *SAMPLES[which])) as interpreter:
        values = {name: random.normal(size=interpreter[name].shape) for name in "ab"}
        interpreter.update(values)
        interpreter.call("gradient")
        gradients = {name: interpreter[f"{name}.gradient"] for name in values}
        for name, value in values.items():
            for index in list(np.ndindex(value.shape))[:: value.size // 24 + 1]:
                nudge = np.zeros_like(value)
                nudge[index] = step
                rise = loss_at(interpreter, name, value + nudge) - loss_at(
                    interpreter, name, value - nudge
                )
                assert gradients[name][index] == pytest.approx(
                    rise / (2 * step), rel=1e-6, abs=1e-7
                )
            interpreter[name] = value


def test_the_samples_cover_every_primitive():
    spellings = set(re.findall(r'X\(\w+, "(\w+)"', (ROOT / "ir/tensor/primitives.h").read_text()))
    used = set(re.findall(r"= (\w+)", " ".join(lines for _, _, lines in SAMPLES.values())))
    # Operands; the next test; and what only a stream has, which is never differentiated.
    assert spellings - used == {"load", "constant", "stop_gradient", "overwrite"}


def test_stop_gradient_holds_a_factor_still(tmp_path):
    lines = "%x = stop_gradient @a : f64[2]\n%y = multiply %x, @a : f64[2]"
    with Interpreter(write_module(tmp_path, "[2]", "[]", lines)) as interpreter:
        loss_at(interpreter, "a", [3.0, 5.0])
        np.testing.assert_allclose(interpreter["a.gradient"], np.sin([1, 2]) * [3, 5])


@pytest.mark.parametrize(
    ("lines", "a", "b"),
    [
        ("%y = reduce @a by maximum axes [0] : f64[1]", [0, 1, 0], [0, 0, 0]),
        (
            "%x = maximum @a, @b : f64[3]\n%y = reduce %x by sum axes [0] : f64[1]",
            [0, 1, 1],
            [1, 0, 0],
        ),
    ],
)
def test_a_tie_gives_the_whole_gradient_to_the_first(lines, a, b, tmp_path):
    with Interpreter(write_module(tmp_path, "[3]", "[3]", lines)) as interpreter:
        interpreter["b"] = [2, 2, 2]
        loss_at(interpreter, "a", [1, 2, 2])
        np.testing.assert_allclose(interpreter["a.gradient"], np.sin(1) * np.array(a))
        np.testing.assert_allclose(interpreter["b.gradient"], np.sin(1) * np.array(b))
