"""Each sample of a stream has its own position, which never runs out and never drifts."""

import numpy as np
import pytest

import nnc as package


@pytest.fixture
def load(nnc, device, request, monkeypatch):
    """load(source) compiles a model, and opens it in this process."""
    if device == "cuda":
        request.getfixturevalue("driver")
    monkeypatch.setenv("NNC_POISON", "1")
    return lambda source, *flags: package.load(
        nnc.compile(source, *flags, device=device).library, device=device
    )


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


BODY = """
    def cell(x) {
        state h: ff(4) = 0.5
        h' = tanh(x + dense(h, 4))
        return h'
    }
    placed = x -> learned_positions(12) -> conv1d(4, 3, padding = causal) -> scan(cell)
    mixed = placed -> maxpool1d(2, stride = 1, padding = causal) -> rotary(1)
        -> attention(2, causal = true)
    output y = mixed
    output z = concat(global_avgpool(mixed), global_maxpool(-abs(mixed)), last_step(mixed))
"""
TOKENS = "input tokens: rnn(1, dtype = i32)\n"


def test_a_sample_is_reset_alone(load):
    model = load("input x: rnn(3)\n" + BODY)
    x, later = normal(2, 12, 3), normal(1, 12, 3) + 1
    whole, alone = model(x), model(later)
    model.reset(batch=2, time=7)
    model.stream(np.concatenate([np.full((1, 5, 3), np.nan, np.float32), x[1:, :5]]))
    model.reset_sample(0)
    y, z = model.stream(np.concatenate([later[:, :7], x[1:, 5:]]))
    assert_close(y, np.concatenate([alone[0][:, :7], whole[0][1:, 5:]]))
    assert_close(z[1], whole[1][1])
    assert [model.position(0), model.position(1)] == [7, 12]

    state = model.get_state()
    with pytest.raises(package.SizeError, match="would reach 13 steps, but holds 12"):
        model.stream(x[:, :1])
    assert model.get_state() == state
    model.reset(batch=2, time=7)
    model.set_state(state)
    model.reset_sample(1)
    for step in range(7, 12):
        y, z = model.stream(np.concatenate([later[:, step : step + 1]] * 2))
    assert_close(y[0], alone[0][0, -1:])
    assert_close(z[0], alone[1][0])
    with pytest.raises(package.ArgumentError, match="no sample 2"):
        model.reset_sample(2)


def test_a_mask_gives_each_sample_its_own_share_of_a_chunk(load):
    masked = "input lengths: ff(1, dtype = i32)\nx = mask(tokens, lengths) -> embedding(9, 3)\n"
    model = load(TOKENS + masked + BODY)
    tokens = np.random.default_rng(0).integers(9, size=(3, 12, 1), dtype=np.int32)
    whole = model(tokens, np.int32([[12], [8], [2]]))
    model.reset(batch=3, time=6)
    taken = np.zeros(3, int)
    for shares in [(6, 2, 0), (1, 1, 1), (0, 5, 0), (5, 0, 1)]:
        chunk = np.full((3, max(shares), 1), 99, np.int32)
        for sample, share in enumerate(shares):
            chunk[sample, :share] = tokens[sample, taken[sample] :][:share]
        state = model.get_state()
        with pytest.raises(package.DataError, match="token outside 0 to 8"):
            model.stream(
                np.where(chunk == chunk.min(), 9, chunk).astype(np.int32), np.int32(shares)[:, None]
            )
        assert model.get_state() == state
        y, z = model.stream(chunk, np.int32(shares)[:, None])
        for sample, share in enumerate(shares):
            assert_close(y[sample, :share], whole[0][sample, taken[sample] :][:share])
            assert not y[sample, share:].any()
        taken += shares
    assert_close(z, whole[1])


STRIDED = """
    input x: rnn(3)
    input lengths: ff(1, dtype = i32)
    a = mask(x, lengths) -> conv1d(4, 3, stride = 2, padding = PADDING) -> gru(3)
    output y = a
    output z = concat(last_step(a), global_avgpool(a))
"""


@pytest.mark.parametrize("padding", ["causal", "valid"])
def test_the_command_streams_a_masked_model(compile_model, padding):
    model = compile_model(STRIDED.replace("PADDING", padding))
    inputs = {"x": normal(3, 13, 3), "lengths": np.int32([[13], [3], [8]])}
    whole = model.run(inputs, outputs=["y", "z"])
    for steps in [1, 5]:
        for name, value in model.run(inputs, "--stream", steps, outputs=["y", "z"]).items():
            assert_close(value, whole[name])


@pytest.mark.parametrize("device", ["cpu"])
def test_samples_keep_in_step_with_the_strides(load):
    model = load(STRIDED.replace("PADDING", "causal"))
    model.reset(batch=2, time=3)
    model.stream(normal(2, 3, 3), np.int32([[3], [2]]))
    with pytest.raises(package.DataError, match="sample 1 cannot go on: it has missed 1 steps"):
        model.stream(normal(2, 3, 3), np.int32([[3], [3]]))
    with pytest.raises(package.StateError, match="only after a multiple of 2 steps"):
        model.reset_sample(1)
    unpadded = load("input x: rnn(3)\noutput y = x -> conv1d(2, 3)\n")
    unpadded.reset(batch=2, time=3)
    with pytest.raises(package.StateError, match="can only be reset together"):
        unpadded.reset_sample(0)


def test_what_sees_absent_steps_does_not_stream(nnc):
    source = "input x: rnn(3)\ninput n: ff(1, dtype = i32)\noutput y = mask(x, n)\n"
    report = nnc("check", nnc.write("model.nn", source + "output z = global_maxpool(x)\n")).stdout
    assert "sees the steps that the mask leaves out" in report


def test_a_context_is_projected_once(load):
    model = load("""
        input memory: rnn(5)
        input x: rnn(4)
        encoded = memory -> gru(6, bidirectional = true)
        output y = x -> attention(2, causal = true) -> attention(2, context = encoded)
    """)
    memory, x = normal(2, 7, 5), normal(2, 6, 4)
    whole = model(memory, x)
    model.reset(batch=2, memory_time=7, x_time=4)
    assert_close(model.stream(memory, x[:, :4]), whole[:, :4])
    for step in (4, 5):
        assert_close(model.stream(0 * memory, x[:, step : step + 1]), whole[:, step : step + 1])


def test_a_running_mean_does_not_drift(load):
    model = load("input x: rnn(1)\noutput y = x -> global_avgpool\n")
    model.reset(time=1)
    model.stream(np.float32([[[2**25]]]))  # after which float32 would ignore every 0.7
    for _ in range(999):
        mean = model.stream(np.float32([[[0.7]]]))
    assert mean.item() == pytest.approx((2**25 + 999 * 0.7) / 1000, rel=2e-7)


def test_positions_hold_beyond_32_bits(load):
    model = load("input x: rnn(4)\noutput y = x -> sinusoidal_positions\n")
    model.reset(time=1234)
    model.stream(np.zeros((1, 1234, 4), np.float32))
    step = 2**33 + 5  # two days at 48 kHz, which the test skips by editing the saved state
    model.set_state(model.get_state().replace(np.int64(1234).tobytes(), np.int64(step).tobytes()))
    y = model.stream(np.zeros((1, 1, 4), np.float32))
    assert model.position() == step + 1
    angles = np.float64([step, step / 100])
    want = np.stack([np.sin(angles), np.cos(angles)], 1).ravel()
    np.testing.assert_allclose(y[0, 0], want, atol=2e-6)
