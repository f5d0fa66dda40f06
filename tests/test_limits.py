"""Past a limit, the compiler refuses within a cap on its memory and processor time."""

import resource
import subprocess

import pytest

from helpers import NNC

X = "input x: ff(1)\n"


def defs(count, body):
    """f0 … f`count`, each of which is `body` with F for the one before."""
    lines = [f"def f{i + 1}(x) = {body.replace('F', f'f{i}')}\n" for i in range(count)]
    return "def f0(x) = x\n" + "".join(lines)


CASES = {
    "empty": ("", "has no output"),
    "binary": (X + "\0", "NUL bytes"),
    "file size": (X + "#" * (16 << 20), "larger than"),
    "brackets": ("y = " + "(" * 20000, "nested too deeply"),
    "operators": ("y = " + "1 + " * 2000 + "1", "nested too deeply"),
    "repeat": (X + "y = x -> repeat(1e6, relu)", "more than 50000 operations"),
    "repeat in repeat": (X + "y = x -> repeat(999, repeat(999, dense(9)))", "50000 operations"),
    "repeat of a norm": (X + "y = x -> repeat(1e6, batchnorm)", "more than 50000 operations"),
    "repeat of a long built-in": (
        "input x: rnn(1)\ny = x -> repeat(1e6, stft(4, causal = true) -> istft(4))",
        "MB within built-ins",
    ),
    "repeat of nothing": (X + defs(0, "") + "y = x -> repeat(2e9, f0)", "expressions and calls"),
    "deep defs": (defs(200, "F(x)") + "y = f200(1)", "100 levels of defs"),
    "deep calls": (
        X + defs(98, "x -> " + "repeat(1, " * 30 + "F" + ")" * 30) + "y = f98(x)",
        "levels of nesting",
    ),
    "doubling defs": (X + defs(60, "F(F(x))") + "y = f60(x)", "expressions and calls"),
    "doubling layers": (X + defs(60, "F(relu(F(x)))") + "y = f60(x)", "50000 operations"),
    "doubling widths": (X + "def f(x) = concat(x, x)\noutput y = x -> repeat(70, f)", "2^31"),
    "weights": ("input x: ff(50000)\noutput y = x -> dense(50000)", "2^31"),
    "image": ("input x: cnn(3, 99, 99)\noutput y = x -> upsample(99) -> upsample(99)", "2^31"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize("case", CASES)
def test_a_model_past_a_limit_is_refused(nnc, case):
    source, message = CASES[case]
    command = [NNC, nnc.write("m.nn", source.encode()), "-o", nnc.folder / "m.so"]
    done = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("declared", "layer", "operations"),
    [
        ("ff(1)", "batchnorm", 5),
        ("rnn(1)", "attention(1)", 5),
        ("rnn(1)", "learned_positions(2)", 2),
        ("rnn(2)", "sinusoidal_positions", 3),
        ("cnn(1)", "conv2d(1, 1, bias = false)", 2),
    ],
)
def test_the_insides_of_a_built_in_do_not_count(nnc, declared, layer, operations):
    source = f"input x: {declared}\ny = x -> repeat({49_990 // operations}, {layer})\noutput z = x"
    assert nnc("check", nnc.write("m.nn", source)).stderr == ""
