"""Seeded random models. Each line is drawn at random, and kept if the checker accepts it."""

import math
import random
import re
from dataclasses import dataclass, field, replace

import numpy as np

WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 33, 48, 65]
LENGTHS = [1, 2, 3, 5, 6, 8, 9, 13, 16, 17, 21]
BATCHES = [2, 3, 5, 8, 19, 70, 131, 300]  # the large ones reach tiles and split sums
MOST_POINTS = 300  # samples times steps or pixels, so that the interpreter stays quick

# X and Y are earlier values. N is a width, K a kernel, S a stride or dilation, P a padding.
WINDOW = "K, stride = S, padding = P"
LIKE_X = "size(X, features)"
TEMPLATES = [
    *["X -> dense(N)", "X -> dense(N, bias = false)"] * 2,
    *[f"X -> conv{rank}d(N, {WINDOW})" for rank in (1, 2, 1, 2)],
    *[f"X -> conv{rank}d(N, {WINDOW}, dilation = S)" for rank in (1, 2)],
    *[f"X -> conv{rank}d({LIKE_X} * S, {WINDOW}, groups = {LIKE_X})" for rank in (1, 2)],
    "X -> conv2d(2 * N, [K, K], stride = [S, S], padding = P, groups = 2)",
    "X -> conv1d(N, K, padding = causal) -> batchnorm -> swish",
    "X -> conv2d(N, K, padding = same) -> batchnorm -> relu",
    "X -> conv2d_transpose(N, K, stride = S, padding = S - 1)",
    *[f"X -> {kind}pool{rank}d({WINDOW})" for kind in ("max", "avg") for rank in (1, 2)],
    *["X -> global_avgpool", "X -> global_maxpool", "X -> upsample(2)", "X -> flatten"],
    *["X -> batchnorm", "X -> layernorm", "X -> dropout(0.3)", "X -> softmax", "X -> log_softmax"],
    *[f"X -> {name}" for name in ("relu", "elu", "gelu", "sigmoid", "tanh", "softplus", "abs")],
    *["X -> leaky_relu(0.2)", "clamp(X, -0.5, 0.7)", "sin(X) * erf(X)", "log(1 + X ** 2)"],
    *["X + Y", "X * tanh(Y)", "maximum(X, Y + 0.1)", "concat(X, Y)", "concat(Y, X, Y)"] * 2,
    *["where(X > 0.1, Y, -X)", "X / sqrt(1 + Y * Y)", "X + stop_gradient(Y)"],
    f"X + (Y -> dense({LIKE_X}))",
    f"X + (X -> conv2d({LIKE_X}, 3, padding = same))",
    f'X -> dense({LIKE_X}, name = "twice") -> tanh -> dense({LIKE_X}, name = "twice")',
    *[f"{name}(X, over = A)" for name in ("sum", "mean", "max", "min")],
    *["X - mean(X, over = [A, A])", "softmax(X, over = A)", "slice(X, S - 1, K + 2)"],
    *[f"X -> {cell}(N, bidirectional = B)" for cell in ("lstm", "gru", "simple_rnn")],
    *["X -> last_step", "X -> reverse", "X -> each_step(dense(N))"],
    "X -> dense(2 * N) -> attention(heads = 2, causal = B)",
    "X -> attention(heads = 1, causal = B, window = K)",
    "X -> dense(2 * N) -> attention(heads = 2, context = Y, bias = B)",
    "attend(X -> dense(12), Y -> dense(6), Y -> dense(2 * N), heads = 4, causal = B)",
    "attend(X, X * X, sin(X), heads = 1, causal = B, window = K, dropout = 0.2)",
    "X -> dense(4 * N) -> rotary(heads = 2, interleaved = B)",
    *["X -> rmsnorm", "X -> gelu(approximate = true)"],
    *["X -> sinusoidal_positions", "X -> learned_positions(80)", "X -> scan(leaky_cell(N))"],
    *["average(X, Y, X)", "multiply(X, Y)", "minimum(X, Y + 0.1)", "exp(-X * X) * cos(Y)"],
    *["X * log1p(X * X)", "X -> repeat(2, dense(N) -> tanh)", "reshape(X, rnn(S))"],
    *['X -> dense(N, trainable = false, name = "frozen")', "X -> cnn_to_rnn", "X -> rnn_to_cnn"],
    "X -> conv2d(32, 3, padding = 1) -> relu -> conv2d(N, 3, padding = same)",
    "X -> conv1d(N, 3, padding = P) -> relu -> conv1d(N, K, stride = S, padding = P)",
    *[f"X + {loss}(X, X * X)" for loss in ("mse", "mae", "huber")],
    "X * cross_entropy(softmax(X), softmax(X * X))",
    "X * binary_cross_entropy(sigmoid(X), sigmoid(X * X))",
]
# From this seed to the next kind's, a model ends by reading one place of an axis.
FIRST_PICKING_SEED = 50_000
PICKS = ["X -> last_step", *(f"slice(X, {places}, over = A)" for places in ("0, 1", "1, 2", "-1"))]
# Fusion composes the indices of these, and among all the templates few pairs of them would meet.
MOVING = re.compile(r"conv|pool|upsample|flatten|reshape|reverse|slice|concat|_to_|_step|over =")
FIRST_MOVING_SEED = 100_000
# Seeds from FIRST_TENSOR_SEED on draw these half of the time.
TENSOR_TEMPLATES = [
    *["X -> projected(N)", "X -> gram", "X -> smoothed(K, S)", "X -> patches", "X -> rolled(S)"]
    * 2,
    *["X -> looked_up", "X -> attended", "X -> scan(outer_cell(S))", "X -> scan(image_cell(S))"],
    *["X -> scan(reading_cell(Y))", "X -> each_step(per_frame)", "grad(tanh(dense(X, N)), X)"],
    *["concat(X, Y, over = A)", "slice(X, S - 1, -1, over = A)", "reverse(X, over = A)"],
    *[f"pad(X, K, S - 1, over = A, mode = {mode})" for mode in ("zeros", "reflect", "circular")],
    *["pad(X, K, 0, over = A)", "cumsum(X, over = A)", "crop(X, like = Y)", "top_k(X, S)[0]"],
    *["X -> groupnorm(S)", "X -> instancenorm(eps = 0.1)", "X -> prelu", "X -> pixel_shuffle(2)"],
    *["X -> resize(K / S, mode = linear)", "resize(X, like = Y)", "X -> adaptive_avgpool(K)"],
    "X -> conv1d_transpose(N, K, stride = S, output_padding = S - 1)",
    "X -> lstm(S, layers = 2, initial = dense(global_avgpool(X), S))",
    "X -> stacked -> conv3d(N, K, stride = S, padding = P) -> maxpool3d(1) -> global_avgpool",
    "X -> stacked -> conv3d_transpose(2, 2, stride = S) -> avgpool3d(2) -> flatten",
    *["sum(X, over = S)", "softmax(X, over = S)", "X -> scattered(S)", "X -> gated"],
    *["X -> dense(1) -> stft(4, hop = S, causal = B)", "atan(X) * mish(X)"],
    "X -> repeat(i: 2, if i == 0 then dense(N) else rotary(1, interleaved = B))",
]
FIRST_TENSOR_SEED = 200_000
# Seeds from FIRST_WIDE_SEED on draw only these, at widths that tensor cores' largest tiles take.
# A product's operand is stored in 16 bits only if a layer before it makes it.
MADE = "X -> dense(N) -> tanh"
WIDE_TEMPLATES = [
    *[f"{MADE} -> dense(N)", f"X + ({MADE} -> dense({LIKE_X}, bias = false))"],
    f"{MADE} -> conv1d(N, 3, stride = S, padding = P)",
    "X -> conv2d(N, 1) -> tanh -> conv2d(N, [2, 1], stride = S, padding = same)",
    "X -> conv2d(N, 1) -> tanh -> conv2d_transpose(N, 2, stride = 2)",
    "X -> dense(64) -> attention(heads = 1, causal = B, window = 9 * K)",
    "attend(X -> dense(128), Y -> dense(64), Y -> dense(64), heads = 2, causal = B)",
    *["X -> layernorm", "concat(X, Y)"],
]
WIDE_WIDTHS = [64, 64, 67, 72, 72, 88]
FIRST_WIDE_SEED = 300_000
DEFS = """def leaky_cell(x, units) {
    state h: ff(units) = 0.5
    h' = 0.7 * h + (concat(x, h) -> dense(units) -> tanh)
    return h' - h
}
def outer_cell(x, n) {
    state h: tensor(batch, size(x, features), n)
    key = dense(x, n)
    h'[b, f, k] = 0.7 * h[b, f, k] + tanh(x[b, f] * key[b, k])
    y[b, f] = sum(h'[b, f, k] * key[b, k], over = k)
    return y
}
def image_cell(x, n) {
    state h: cnn(n, 1, size(x, features))
    h' = concat(reshape(x, cnn(1, 1)), h) -> conv2d(n, 3, padding = same) -> tanh
    return global_avgpool(h')
}
def reading_cell(x, memory) {
    state h: ff(size(memory, features))
    query = concat(x, h) -> dense(size(memory, features)) -> reshape(rnn(size(memory, features)))
    h' = attend(query, memory, memory, heads = 1) -> flatten -> tanh
    return h'
}
def per_frame(x) = x + (x -> reshape(cnn(1, 1)) -> conv2d(1, 3, padding = same) -> flatten)
def projected(x, n) {
    param w: [size(x, features), n] = xavier
    y[b, t, o] = sum(x[b, t, f] * w[f, o], over = f)
    return y
}
def gram(x) {
    y[b, i, j] = mean(x[b, i, r, c] * x[b, j, r, c], over = [r, c])
    return y
}
def smoothed(x, kernel, stride) {
    param w: [kernel] = normal(1)
    y[b, t: (size(x, time) - kernel) // stride + 1, f] =
        sum(x[b, stride * t + k, f] * w[k], over = k)
    return y
}
def patches(x) {
    y[b, p: size(x, height) * size(x, width), c] = x[b, c, p // size(x, width), p % size(x, width)]
    return y
}
def rolled(x, n) {
    y[b, t, f] = x[b, t, (f + n) % size(x, features)] + x[b, t, f] * cos(t)
    return y
}
def looked_up(x) {
    param table: [5, 3] = normal(1)
    y[b, t, f] = table[(t * t + f) % 5, f] * x[b, t, 0]
    return y
}
def attended(x) {
    scores[b, i, j] = where(j <= i, mean(x[b, i, f] * x[b, j, f], over = f), -1e9)
    weights = softmax(scores, over = 2)
    y[b, i, f] = sum(weights[b, i, j] * x[b, j, f], over = j)
    return y
}
def scattered(x, n) {
    places[b: size(x, batch), t: size(x, time), f: 1] = t * t % size(x, time) // n
    return scatter_sum(x, places, like = x) + mean(one_hot(places % 3, 3), over = features)
}
def gated(x) {
    value, gate = slice(x, 0, 1), slice(x, 1)
    return value * sigmoid(gate)
}
def stacked(x) {
    y[b, c, d: 3, r, k] = x[b, c, r, k] * (d - 0.5)
    return y
}"""


@dataclass(frozen=True)
class Input:
    kind: str
    features: int
    lengths: tuple = ()
    tokens: bool = False
    turned: bool = False

    def declaration(self, fixed):
        words = [str(1 if self.tokens else self.features)]
        words += map(str, self.lengths if fixed else ())
        if self.tokens:
            words.append("dtype = i32")
        if self.turned:
            words.append(f"layout = channels_{'first' if self.kind == 'rnn' else 'last'}")
        return f"{self.kind}({', '.join(words)})"

    def data(self, generator, leading):
        if self.tokens:
            return generator.integers(0, 11, (*leading, *self.lengths, 1), np.int32)
        if (self.kind == "cnn") != self.turned:
            return generator.normal(size=(*leading, self.features, *self.lengths))
        return generator.normal(size=(*leading, *self.lengths, self.features))


@dataclass(frozen=True)
class Model:
    seed: int
    batch: int
    inputs: dict
    lines: dict = field(default_factory=dict)
    outputs: tuple = ()
    fixed: bool = True
    double: bool = False
    members: int = 0

    def needed(self):
        """The names that the outputs depend on."""
        names = set(self.outputs)
        for name, line in reversed(self.lines.items()):
            if name in names:
                names |= set(operands(line))
        return names

    def uses_of_a_weight(self):
        """Roughly, by the interpreter, which sweeps over a whole recurrence for each step."""
        first, text = self.inputs["x0"], self.text()
        points, steps = math.prod(first.lengths), math.prod(first.lengths[-1:])
        if "reshape" in text:
            points = steps = points * first.features
        sweeps = steps if re.search(r"lstm|gru|simple_rnn|scan|atten", text) else 1
        return self.batch * points * 4 ** text.count("upsample") * sweeps

    def text(self):
        needed = self.needed()
        lines = [f"ensemble {self.members}"] if self.members else []
        for name, given in self.inputs.items():
            if name in needed:
                lines.append(f"input {name}: {given.declaration(self.fixed)}")
        body = [f"{name} = {line}" for name, line in self.lines.items() if name in needed]
        used = set(re.findall(r"\w+", " ".join(body)))
        lines += [
            f"def {text}" for text in f"\n{DEFS}".split("\ndef ") if text.split("(")[0] in used
        ]
        lines += body
        lines += [f"output {name}_out = {name}" for name in self.outputs]
        loss = " + ".join(f"mean(sin({name} + 1))" for name in self.outputs)
        lines += ["param gain: [1] = ones", f"train sum(gain) * ({loss}) with sgd(lr = 1)"]
        return "\n".join(lines) + "\n"

    def data(self):
        generator = np.random.default_rng(self.seed)
        leading = (self.members, self.batch) if self.members else (self.batch,)
        arrays = {name: given.data(generator, leading) for name, given in self.inputs.items()}
        if "x9" in arrays:  # the lengths of x0's mask
            steps = self.inputs["x0"].lengths[0]
            arrays["x9"] = generator.integers(1, steps + 1, (*leading, 1), np.int32)
        return {
            name: array if array.dtype == np.int32 else array.astype(np.float32)
            for name, array in arrays.items()
            if name in self.needed()
        }


def operands(line):
    return re.findall(r"\b[xv]\d+\b", line)


def draw_line(chooser, templates, names, widths):
    picks = {"X": chooser.choice(names[-2:] * 3 + names), "Y": chooser.choice(names)}
    choices = {
        "N": widths,
        "K": [1, 2, 3, 3, 4, 5],
        "S": [1, 1, 2, 3],
        "P": ["valid", "same", "causal", 1],
        "A": ["features", "time", "height", "width"],
        "B": ["false", "true"],
    }
    return re.sub(
        r"\b[A-Z]\b",
        lambda found: picks.get(found[0]) or str(chooser.choice(choices[found[0]])),
        chooser.choice(templates),
    )


def draw_inputs(chooser, widths):
    lengths = {
        "ff": (),
        "rnn": (chooser.choice([*LENGTHS, 70]),),
        "cnn": (chooser.choice(LENGTHS[:8]), chooser.choice(LENGTHS)),
    }
    inputs, lines = {}, {}
    kinds = [chooser.choice(["ff", "rnn", "rnn", "cnn", "cnn"])]
    kinds += chooser.choice([[], [], ["ff"], kinds])
    for number, kind in enumerate(kinds):
        name, tokens = f"x{number}", kind == "rnn" and chooser.random() < 0.15
        turned = kind != "ff" and not tokens and chooser.random() < 0.3
        inputs[name] = Input(kind, chooser.choice(widths), lengths[kind], tokens, turned)
        lines[f"v{number}"] = f"{name} -> embedding(11, 6)" if tokens else f"{name} -> identity"
    if kinds[0] == "rnn" and chooser.random() < 0.3:
        inputs["x9"] = Input("ff", 1, tokens=True)
        lines["v0"] = f"mask({lines['v0']}, x9)"
    return inputs, lines


def generate(seed, accepts):
    """The model of this seed. accepts(model) says whether the checker does."""
    chooser = random.Random(seed)
    inputs, lines = draw_inputs(chooser, WIDE_WIDTHS if seed >= FIRST_WIDE_SEED else WIDTHS[:12])
    points = math.prod(inputs["x0"].lengths)
    batches = [batch for batch in BATCHES if batch == 2 or batch * points <= MOST_POINTS]
    if seed >= FIRST_WIDE_SEED:  # or the interpreter would be slow
        batches = batches[:2]
    model = Model(seed, chooser.choice(batches), inputs, lines, ("v0",))
    # The interpreter's time for a recurrence grows with the square of its length.
    widths = WIDTHS[:10] if 70 in inputs["x0"].lengths else WIDTHS
    templates = [line for line in TEMPLATES if seed < FIRST_MOVING_SEED or MOVING.search(line)]
    if seed >= FIRST_TENSOR_SEED:
        templates = TEMPLATES + TENSOR_TEMPLATES * (len(TEMPLATES) // len(TENSOR_TEMPLATES))
    if seed >= FIRST_WIDE_SEED:
        templates, widths = WIDE_TEMPLATES, WIDE_WIDTHS
    wanted = len(lines) + chooser.randint(2, 3 if seed >= FIRST_WIDE_SEED else 8)
    for _ in range(60):
        name = f"v{len(model.lines)}"
        lines = model.lines | {name: draw_line(chooser, templates, list(model.lines), widths)}
        longer = replace(model, lines=lines, outputs=(name,))
        model = longer if len(lines) <= wanted and accepts(longer) else model
    for _ in range(12 if FIRST_PICKING_SEED <= seed < FIRST_MOVING_SEED else 0):
        name = f"v{len(model.lines)}"
        lines = model.lines | {name: draw_line(chooser, PICKS, model.outputs, widths)}
        longer = replace(model, lines=lines, outputs=(name,))
        model = longer if len(lines) <= wanted + 2 and accepts(longer) else model
    members = [2, 3] + [5, 17] * (model.batch * points < 50)
    for change in [
        {"outputs": tuple({*model.outputs, chooser.choice(list(model.lines))} - {"v0"} or {"v0"})},
        {"fixed": chooser.random() < 0.4},
        {"double": chooser.random() < 0.5},
        {"members": chooser.choice(members) * (chooser.random() < 0.15)},
    ]:
        changed = replace(model, **change)
        model = (
            replace(changed, outputs=tuple(sorted(changed.outputs))) if accepts(changed) else model
        )
    return model


def simpler_models(model):
    """Each model that has one output, line or feature less."""
    for name in model.outputs if len(model.outputs) > 1 else ():
        yield replace(model, outputs=tuple(other for other in model.outputs if other != name))
    for name, line in reversed(model.lines.items()):
        if name not in model.needed() or line.endswith("identity") or re.fullmatch(r"v\d+", line):
            continue
        for operand in dict.fromkeys(operands(line)):
            if operand.startswith("v"):
                yield replace(model, lines=model.lines | {name: operand})
    for change in [{"members": 0}, {"fixed": True}, {"batch": 2}]:
        if replace(model, **change) != model:
            yield replace(model, **change)
