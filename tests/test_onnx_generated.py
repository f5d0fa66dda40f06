"""Seeded graphs of several nodes, on symbolic sizes, against the onnx package's reference."""

import random

import numpy as np
import pytest
from onnx_graphs import agree, normal, parse

CONSTANTS = {
    "w": normal(4, 4) / 2,
    "v": normal(4),
    "filters": normal(4, 2, 3) / 2,
    "zero": [0],
    "one": [1],
    "two": [2],
    "back": [-1],
    "far": [-(2**62)],
    "pads": [0, 1, 0, 0, 2, 0],
    "places": [3, 0, 0, -2],
    "turns": 3,
    "yes": True,
    "nothing": np.float32(0),
}

# Each computes {y} from {a} and {b}. All three are [N, T, 4].
FORMS = [
    "{y} = Add({a}, {b})",
    "{y}t = Tanh({a}) {y} = Mul({y}t, {b})",
    "{y} = Max({a}, {b}, v)",
    "{y} = Atan({a})",
    "{y} = Mish({a})",
    "{y} = Elu<alpha=0.5>({a})",
    "{y} = MatMul({a}, w)",
    "{y} = Softmax<axis=1>({a})",
    "{y} = LayerNormalization<epsilon=0.1>({a}, v, v)",
    "{y} = Gather<axis=2>({a}, places)",
    "{y} = Slice({a}, back, far, one, back)",
    "{y}m = ReduceMean({a}, one) {y} = Sub({b}, {y}m)",
    "{y}k, {y}i = TopK({a}, two) {y} = Concat<axis=2>({y}k, {y}k)",
    '{y}p = Pad<mode="edge">({a}, pads) {y}s = Shape<start=1, end=2>({a})'
    " {y} = Slice({y}p, zero, {y}s, one)",
    "{y}t = Transpose<perm=[0, 2, 1]>({a}) {y}c = Conv<group=2, pads=[1, 1]>({y}t, filters)"
    " {y} = Transpose<perm=[0, 2, 1]>({y}c)",
]
# These hold {body}, which computes {y}r from {a} and {y}x.
NESTS = [
    "{y} = Loop<body = g ({y}i, {y}c, {y}x) => ({y}d, {y}r) {{ {body} {y}d = Identity({y}c) }}>"
    "(turns, yes, {b})",
    "{y}m = ReduceSum<keepdims=0>(x) {y}c = Less({y}m, nothing) {y}x = Neg({b})"
    " {y} = If<then_branch = g () => ({y}r) {{ {body} }},"
    " else_branch = g () => ({y}e) {{ {y}e = Sin({b}) }}>({y}c)",
]


def generate(generator, names, y, depth):
    a, b = generator.choice(names), names[-1]
    if depth == 0 or generator.random() < 0.7:
        a, b = generator.sample([a, b], 2)
        return generator.choice(FORMS).format(y=y, a=a, b=b)
    first = generate(generator, [a, f"{y}x"], f"{y}q", depth - 1)
    second = generate(generator, [f"{y}x", f"{y}q"], f"{y}r", depth - 1)
    return generator.choice(NESTS).format(y=y, b=b, body=f"{first} {second}")


def check(nnc, seed, device=None):
    generator, names, lines = random.Random(seed), ["x"], []
    for y in ["a", "b", "c", "d", "y"]:
        lines.append(generate(generator, names, y, depth=2))
        names.append(y)
    text = f"(float[N, T, 4] x) => (y) {{ {' '.join(lines)} }}"
    print(text)
    x = normal(generator.randint(1, 3), generator.randint(1, 6), 4, seed=seed)
    agree(nnc, parse(text, **CONSTANTS), {"x": x}, device=device, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_on_the_interpreter(nnc, seed):
    check(nnc, seed)


@pytest.mark.parametrize("seed", range(30, 34))
def test_on_the_back_ends(nnc, device, seed):
    check(nnc, seed, device)
