"""A persistent recurrence keeps the barriers that it needs. The simulator fails on any race."""

import re

import pytest
from test_cuda_schedules import compare, normal

pytestmark = pytest.mark.usefixtures("cuda")


def scanned(*lines):
    body = "\n".join(lines)
    return f"def cell(x) {{\nstate h: ff(45)\n{body}\nreturn h'\n}}\noutput y = x -> scan(cell)"


GATES = "g = dense(x, 90) + dense(h, 90)"

# The model, and the barriers in a step of its forward and its backward loop.
CELLS = {
    "lstm": ("output y = x -> lstm(37)", 2, 2),
    "gru": ("output y = x -> gru(70)", 2, 2),
    "more_units_than_threads": ("output y = x -> simple_rnn(271)", 2, 2),
    "state_after_the_input": (scanned("h' = concat(x, h) -> dense(45) -> tanh"), 2, 2),
    "units_that_read_others": (
        scanned(GATES, "p[b, i: 45] = g[b, i] * g[b, 89 - i]", "h' = tanh(p)"),
        3,
        3,
    ),
    "two_products": (
        scanned("r = sigmoid(dense(x, 45) + dense(h, 45))", "h' = tanh(dense(r * h, 45) + r)"),
        6,
        6,
    ),
    "with_a_norm": (scanned("h' = layernorm(dense(x, 45) + dense(h, 45))"), 5, 4),
}


def model_of(name):
    return f"input x: rnn(5)\n{CELLS[name][0]}"


def loops_of(nnc, source, function, *flags):
    """The text of the function's loops over time."""
    nnc.write("loops.nn", source + "\ntrain mean(y * y) with sgd(lr = 1)")
    text = nnc("loops.nn", "--emit=cuda", "--arch=sm_80", *flags).stdout
    kernels = "".join(re.findall(rf"\) {function}_\w+\(\n.*?\n}}\n", text, re.DOTALL))
    return re.findall(r"\n    for \(int step = 0.*?\n    }\n", kernels, re.DOTALL)


@pytest.mark.parametrize("name", CELLS)
def test_barriers_in_a_step(nnc, name):
    loops = loops_of(nnc, model_of(name), "gradient")
    assert tuple(loop.count("__syncthreads") for loop in loops) == CELLS[name][1:]


def test_a_step_loads_no_input_itself(nnc):
    (loop,) = loops_of(nnc, "input x: rnn(32)\noutput y = x -> lstm(128) -> last_step", "run")
    assert "prefetch_" in loop
    assert set(re.findall(r"y_\w*?(local|buffer)\d*\[", loop)) == {"local"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name != "units_that_read_others"))
        for name in CELLS
    ],
)
@pytest.mark.slow
def test_no_thread_races(nnc, name):
    compare(nnc, model_of(name), normal(3, 4, 5), "--arch=sm_80")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lstm", "state_after_the_input", "units_that_read_others"])
def test_tiles_of_several_samples(nnc, name):
    flags = ["--arch=sm_80", "--precision=tf32", "--expect", "batch=4096"]
    loops = loops_of(nnc, model_of(name), "run", *flags[1:])
    assert "limit" in loops[0]
    assert loops[0].count("__syncthreads") == CELLS[name][1]
    compare(nnc, model_of(name), normal(43, 3, 5), *flags, tolerance=5e-3)


@pytest.mark.slow
def test_a_product_in_several_jobs(nnc):
    source = "input x: rnn(8)\noutput y = x -> lstm(24, layers = 2) -> dense(2)"
    loops = loops_of(nnc, source, "(?:run|gradient)")
    assert any("job++" in loop and loop.count("__syncthreads") == 2 for loop in loops)
    compare(nnc, source, normal(13, 3, 8), "--arch=sm_80")
