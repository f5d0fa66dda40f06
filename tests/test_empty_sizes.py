"""A run-time size that is declared `from 0`, and the empty tensors that follow."""

import ctypes

import numpy as np
import pytest

import nnc as package

PAST = """
    module past f32
    size batch
    size time
    size past_length from 0

    input @x: f32[batch, time, 32]
    input @past: f32[batch, past_length, 32]
    output @present: f32[batch, past_length + time, 32]
    output @scores: f32[batch, time, past_length]
    output @mix: f32[batch, time, 32]
    output @largest: f32[batch, 1, 32]
    output @total: f32[1, 1, 1]
    output @flat: f32[batch, 32 * past_length]
    output @decayed: f32[batch, past_length, 32]
    output @padded: f32[batch, past_length + 2, 32]
    output @whole: f32[batch, time, 32]

    function run {
        %present = concat @past, @x axis 1 : f32[batch, past_length + time, 32]
        %scores = contract @x[i0, i1, i3], @past[i0, i2, i3] over [32] : f32[batch, time, past_length]
        %weights = tanh %scores : f32[batch, time, past_length]
        %mix = contract %weights[i0, i1, i3], @past[i0, i3, i2] over [past_length] : f32[batch, time, 32]
        %shifted = add %mix, @x : f32[batch, time, 32]
        %largest = reduce @past by maximum axes [1] : f32[batch, 1, 32]
        %total = reduce @past by sum axes [0, 1, 2] : f32[1, 1, 1]
        %turned = view @past[i0, i2, i1] : f32[batch, 32, past_length]
        %flat = reshape %turned : f32[batch, 32 * past_length]
        %before = scan f32(0.0), %decayed axis 1 : f32[batch, past_length, 32]
        %half = multiply %before, f32(0.5) : f32[batch, past_length, 32]
        %decayed = add %half, @past : f32[batch, past_length, 32]
        %padded = view @past[i0, i1 - 1, i2] fill 7.0 : f32[batch, past_length + 2, 32]
        %all = contract @x[i0, i1, i3], %present[i0, i2, i3] over [32] : f32[batch, time, past_length + time]
        %whole = contract %all[i0, i1, i3], %present[i0, i3, i2] over [past_length + time] : f32[batch, time, 32]
        @present = %present
        @scores = %scores
        @mix = %shifted
        @largest = %largest
        @total = %total
        @flat = %flat
        @decayed = %decayed
        @padded = %padded
        @whole = %whole
    }
"""  # noqa: E501
LOOKUP = """
    module lookup f32
    size batch
    size table_length from 0

    input @rows: i32[batch]
    input @table: f32[table_length]
    output @y: f32[batch]

    function run {
        %y = gather @table[0], @rows[i0] axis 0 : f32[batch]
        @y = %y
    }
"""


def expected(x, past):
    present = np.concatenate([past, x], axis=1)
    scores = x @ past.swapaxes(1, 2)
    decayed = past.copy()
    for step in range(1, past.shape[1]):
        decayed[:, step] += decayed[:, step - 1] / 2
    return {
        "present": present,
        "scores": scores,
        "mix": np.tanh(scores) @ past + x,
        "largest": past.max(axis=1, keepdims=True, initial=-np.inf),
        "total": past.sum(keepdims=True),
        "flat": past.swapaxes(1, 2).reshape(len(x), 32 * past.shape[1]),
        "decayed": decayed,
        "padded": np.pad(past, [(0, 0), (1, 1), (0, 0)], constant_values=7),
        "whole": x @ present.swapaxes(1, 2) @ present,
    }


def inputs_with(length, time=3):
    random = np.random.default_rng(length)
    shapes = {"x": (2, time, 32), "past": (2, length, 32)}
    return {name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}


def assert_right(results, inputs):
    for name, wanted in expected(**inputs).items():
        assert results[name].shape == wanted.shape, name
        np.testing.assert_allclose(results[name], wanted, rtol=1e-4, atol=1e-5, err_msg=name)


def run_without_pointers(model, inputs):
    """Calls the library as C would, with NULL for whatever is empty."""
    results = {name: np.full_like(array, np.nan) for name, array in expected(**inputs).items()}
    arrays = [*inputs.values(), *results.values()]
    pointers = [ctypes.c_void_p(array.ctypes.data if array.size else None) for array in arrays]
    library, instance = ctypes.CDLL(str(model.library)), ctypes.c_void_p()
    assert library.past_create(ctypes.byref(instance), None) == 0
    sizes = map(ctypes.c_int64, [*inputs["x"].shape[:2], inputs["past"].shape[1]])
    assert library.past_run(instance, *sizes, *pointers) == 0
    library.past_destroy(instance)
    return results


@pytest.mark.parametrize("flags", [[], ["-O0"]], ids=["optimized", "O0"])
def test_an_empty_past_runs_from_the_command_python_and_c(nnc, compile_model, request, flags):
    model = compile_model(nnc.write("past.ir", PAST), *flags)
    if model.device == "cuda":
        request.getfixturevalue("driver")
    empty = inputs_with(0)
    names = list(expected(**empty))
    assert_right(model.run(empty, outputs=names), empty)
    assert_right(run_without_pointers(model, empty), empty)
    loaded = package.load(model.library, device=model.device)
    for inputs in empty, inputs_with(5), inputs_with(0, time=1):
        assert_right(dict(zip(names, loaded(**inputs), strict=True)), inputs)
    with pytest.raises(package.SizeError, match="time is 0, but must be at least 1"):
        loaded(**inputs_with(2, time=0))


def test_nothing_is_gathered_from_an_empty_table(nnc):
    model = nnc.compile(nnc.write("lookup.ir", LOOKUP))
    inputs = {"rows": np.zeros(2, np.int32), "table": np.zeros(0, np.float32)}
    message = model.command("run", *model.bind("--input", inputs), status=1).stderr
    assert "y picks from an empty tensor" in message
