"""No step writes a weight that is not finite, and the message names the parameter."""

import numpy as np
import pytest

from nnc import DivergedError, load

# The root of a sum of squares has no derivative at 0. The gradient of `side` stays finite.
NORM = """
    {head}
    input x: ff({width})
    output unused = x -> dense(1)
    side = x -> dense(1)
    output y = x -> dense({width}, bias = false)
    train mean(sqrt(sum(y ** 2, over = features))) + mean(side ** 2) with {optimizer}
"""


@pytest.fixture
def open_model(compile_model, device, request):
    if device == "cuda":
        request.getfixturevalue("driver")
    return lambda source: load(compile_model(source).library, device=device)


def norm(optimizer, width=3, head=""):
    return NORM.format(optimizer=optimizer, width=width, head=head)


def samples(width=3, zero=False):
    x = np.random.default_rng(0).normal(size=(4, width)).astype(np.float32)
    x[2] *= not zero
    return x


def state(model):
    kept = [name for name in model.variables if not name.endswith(".gradient")]
    return {
        name: model.get(name)
        for name in kept
        if name == "training.step" or not name.startswith(("training.", "fault."))
    }


def assert_same(actual, expected):
    for name, value in expected.items():
        np.testing.assert_array_equal(actual[name], value, name)


@pytest.mark.parametrize(
    ("optimizer", "width"),
    [
        ("sgd(0.1, momentum = 0.9)", 3),
        ("adamw()", 3),
        ("rmsprop(0.01, clip_norm = 1)", 3),
        ("adam()", 192),
        ("adam(eps = 1e-30)", 3),
    ],
)
def test_a_gradient_that_is_not_finite_changes_nothing(open_model, optimizer, width):
    model = open_model(norm(optimizer, width))
    model.train_step(samples(width))
    before = state(model)
    with pytest.raises(DivergedError, match=r"'y\.weight' is not finite at step 2"):
        model.train_step(samples(width, zero=True))
    assert_same(state(model), before)

    with pytest.raises(DivergedError, match=r"'y\.weight' is not finite at step 2"):
        model.gradient(samples(width, zero=True))
        model.update()
        model.evaluate(samples(width))  # a GPU reports it when it returns a loss
    assert_same(state(model), before)

    with pytest.raises(DivergedError, match="the loss is not finite at step 2"):
        model.train_step(samples(width) * np.inf)
    assert np.isfinite(model.train_step(samples(width)))
    assert model.get("training.step") == 2


@pytest.mark.parametrize(("optimizer", "size"), [("sgd(1e30)", 1e10), ("adam()", 1e25)])
def test_a_finite_gradient_whose_update_overflows(open_model, optimizer, size):
    model = open_model(f"input x: ff(3)\noutput y = x -> dense(1)\ntrain mean(y) with {optimizer}")
    before = state(model)
    with pytest.raises(DivergedError, match=r"'y\.weight' is not finite at step 1"):
        model.train_step(np.full((2, 3), size, np.float32))
    assert_same(state(model), before)


def test_a_huge_gradient_that_is_clipped_is_no_fault(open_model):
    source = "input x: ff(3)\noutput y = x -> dense(1)\ntrain mean(y) with adam(clip_norm = 1)"
    model = open_model(source)
    model.train_step(np.full((2, 3), 1e25, np.float32))
    assert model.get("training.step") == 1
    assert all(np.isfinite(value).all() for value in state(model).values())


def test_state_that_would_spoil_an_update(open_model):
    model = open_model("input x: ff(3)\noutput y = x -> dense(1)\ntrain mean(y) with adam()")
    spoilers = {
        "optimizer.y.weight.exp_avg_sq": -1,
        "optimizer.y.weight.exp_avg": np.inf,
        "training.step": -5,
    }
    for name, value in spoilers.items():
        sound = model.get(name)
        model.set(name, np.full_like(sound, value))
        before = state(model)
        with pytest.raises(DivergedError, match=r"'y\.weight' is not finite"):
            model.train_step(samples())
        assert_same(state(model), before)
        model.set(name, sound)


def test_a_running_variance_that_overflows(open_model):
    model = open_model("input x: ff(3)\noutput y = x -> batchnorm\ntrain mean(y) with sgd(0.1)")
    before = state(model)
    with pytest.raises(DivergedError, match="running statistic is not finite at step 1"):
        model.train_step(samples() * 1e25)
    assert_same(state(model), before)


@pytest.mark.parametrize("members", [2, 200])
def test_a_member_diverges_alone(open_model, members):
    model = open_model(norm("adam()", head=f"ensemble {members}"))
    weights = model.get("y.weight")
    weights[1] = 0
    model.set("y.weight", weights)
    before = state(model)
    losses = model.train_steps(3, np.tile(samples(), (members, 1, 1)))
    assert np.flatnonzero(~np.isfinite(losses)).tolist() == [1]
    assert model.get("training.step")[:2].tolist() == [3, 0]
    for name, value in state(model).items():
        np.testing.assert_array_equal(value[1], before[name][1], name)
    with pytest.raises(DivergedError, match=r"every member .*'y\.weight' is not finite at step 4"):
        model.train_step(np.tile(samples(zero=True), (members, 1, 1)))


@pytest.mark.parametrize("optimizer", ["scg()", "lm()"])
def test_a_search_does_not_start_from_such_a_gradient(open_model, optimizer):
    source = f"""
        input x: ff(3)
        target t: ff(1)
        h = x -> dense(1, bias = false)
        output y = sqrt(h ** 2)
        train mse(y, t) with {optimizer}
    """
    model = open_model(source)
    before = model.state_dict()
    with pytest.raises(DivergedError, match=r"'h\.weight' is not finite at step 1"):
        model.train_step(samples(zero=True), np.ones((4, 1), np.float32), np.zeros(4, np.int32))
    assert_same(model.state_dict(), before)


@pytest.mark.parametrize("head", ["", "ensemble 2"])
def test_the_command_names_the_parameter(nnc, device, head):
    model = nnc.compile(norm("sgd(0.1)", head=head), device=device)
    data = model.bind("--data", {"x": np.tile(samples(zero=True), (2, 1, 1) if head else 1)})
    done = model.command("train", *data, "--split", "100/0/0", "-o", "w", status=1)
    assert "'y.weight' is not finite" in done.stderr


def test_training_goes_on_after_the_largest_step_number(open_model):
    model = open_model(norm("adam()"))
    start = state(model)
    results = []
    for count in 2**30, 2**31 - 2:
        for name, value in start.items():
            model.set(name, value)
        model.set("training.step", np.int32(count))
        model.set("training.draws", np.int32(count))
        model.train_steps(3, samples())
        results.append(state(model))
    assert results[1].pop("training.step") == 2**30 + 1
    assert_same(results[0], results[1])


def test_a_classifier_stops_at_a_loss_that_is_not_finite(nnc, device):
    """Its step checks the labels first, and must give the loss even if it ends there."""
    source = """
        input x: ff(2)
        target label: ff(1, dtype = i32)
        output probs = log(x) -> dense(2) -> softmax
        train cross_entropy(probs, label) with sgd(0.1)
    """
    x = np.ones((6, 2), np.float32)
    x[3] = -1
    model = nnc.compile(source, "-O0", device=device)
    data = model.bind("--data", {"x": x, "label": np.arange(6) % 2})
    flags = ["--batch", "2", "--no-shuffle", "-o", "w.safetensors"]
    assert "not finite at step 2" in model.command("train", *data, *flags, status=1).stderr
