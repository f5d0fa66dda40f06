"""Short programs in the language, each with what NumPy makes of it. They share their inputs."""

from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows

HEADER = """
    input flat:   ff(6, gradient = true)
    input series: rnn(6, gradient = true)
    input image:  cnn(4, 4, 6, gradient = true)
    input volume: cnn3d(2, gradient = true)
    input ids:    rnn(1, dtype = i32)
    input counts: ff(1, dtype = i32)
    param w: [5, 6] = 0
    param filters: [3, 4, 3, 3] = 0
    param cube: [2, 6, 6] = 0
    masked = mask(series, counts)
"""

random = np.random.default_rng(7)
SHAPES = {"flat": (3, 6), "series": (3, 8, 6), "image": (3, 4, 4, 6), "volume": (3, 2, 4, 2, 6)}
INPUTS = {name: random.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
INPUTS["ids"] = random.integers(0, 5, (3, 8, 1), np.int32)
INPUTS["counts"] = np.array([[8], [3], [5]], np.int32)
WEIGHTS = {
    name: random.normal(size=shape).astype(np.float32) / 2
    for name, shape in {"w": (5, 6), "filters": (3, 4, 3, 3), "cube": (2, 6, 6)}.items()
}
v = SimpleNamespace(
    **{n: a.astype(np.float64) if a.dtype.kind == "f" else a for n, a in (INPUTS | WEIGHTS).items()}
)
SAMPLES, STEPS, IDS = np.arange(3)[:, None], np.arange(8), v.ids[..., 0]
PRESENT = v.counts[:, None] > STEPS[:, None]


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def causal_attention(x):
    heads = x.reshape(3, 8, 2, 3)
    scores = np.einsum("bihd,bjhd->bhij", heads, heads) / 2
    weights = softmax(np.where(np.tri(8), scores, -np.inf))
    return np.einsum("bhij,bjhd->bihd", weights, heads).reshape(3, 8, 6)


def each_alone(function):
    """For a masked sequence: each sample's own result, and then zeros."""
    full = function(v.series[0])
    results = [function(x[:count]) for x, [count] in zip(v.series, v.counts, strict=True)]
    return np.stack([np.pad(y, [(0, len(full) - len(y)), (0, 0)]) for y in results])


def interpolate(x, axis, count, ratio):
    centres = (np.arange(count) + 0.5) / ratio - 0.5
    return np.apply_along_axis(lambda row: np.interp(centres, np.arange(len(row)), row), axis, x)


def normalized(x, groups):
    parts = x.reshape(len(x), groups, -1)
    centred = parts - parts.mean(2, keepdims=True)
    return (centred / np.sqrt(parts.var(2, keepdims=True) + 1e-5)).reshape(x.shape)


def scanned(step, state, sequence=v.series):
    results = []
    for x in np.moveaxis(sequence, 1, 0):
        state, y = step(state, x)
        results.append(y)
    return np.stack(results, 1)


def outer_cell(h, x):
    h = np.tanh(h / 2 + x[:, None] * v.w)
    return h, np.einsum("bdn,bn->bd", h, x)


def reading_cell(h, x):
    memory = v.image[:, 0]
    weights = softmax(np.einsum("bf,bsf->bs", h + x, memory))
    h = np.einsum("bs,bsf->bf", weights, memory)
    return h, h


def image_cell(h, x):
    h = np.tanh(x.reshape(3, 1, 2, 3) + h - h.max((2, 3), keepdims=True))
    return h, h.reshape(3, 12)


def recalling_cell(h, x):
    scores = np.einsum("bf,bsf->bs", h + x, v.series)
    h = np.einsum("bs,bsf->bf", softmax(np.where(PRESENT[..., 0], scores, -np.inf)), v.series)
    return h, h


def slopes(function, x):
    steps = 1e-5 * np.eye(x.size).reshape(-1, *x.shape)
    changes = [(function(x + step) - function(x - step)).sum() for step in steps]
    return np.reshape(changes, x.shape) / 2e-5


def scattered():
    sums = np.zeros_like(v.series)
    np.add.at(sums, (SAMPLES, IDS), v.series)
    return sums


def spectrum(signal):
    frames = windows(signal, 8, 1)[:, ::2] * np.hanning(9)[:8]
    return np.concatenate([np.fft.rfft(frames).real, np.fft.rfft(frames).imag], -1)


def mel_bands(parts):
    edges = 700 * np.expm1(np.linspace(0, np.log1p(4000 / 700), 4))
    bank = [np.interp(np.linspace(0, 4000, 5), edges[m : m + 3], [0, 1, 0]) for m in range(2)]
    return (parts[..., :5] ** 2 + parts[..., 5:] ** 2) @ np.transpose(bank)


SIGNAL = v.series.reshape(3, 48)

# Statements are separated by semicolons, and define y.
NOTATION = {
    "y[b, o] = sum(flat[b, f] * w[o, f], over = f)": v.flat @ v.w.T,
    "y[i, j] = flat[i, f] * flat[j, f] -> sum(over = f) -> tanh": np.tanh(v.flat @ v.flat.T),
    "y[b, o] = mean(flat[b, i] * cube[o, i, j] * flat[b, j] * flat[b, 0] / 4, over = [i, j])": (
        np.einsum("bi,oij,bj,b->bo", v.flat, v.cube, v.flat, v.flat[:, 0]) / 144
    ),
    "y[b, o, r: 2, c: 4] = sum(image[b,k,r+i,c+j] * filters[o,k,i,j], over = [k, i, j])": (
        np.einsum("bkrcij,okij->borc", windows(v.image, (3, 3), (2, 3)), v.filters)
    ),
    "y[b, t: size(series, time) - 2, f] = mean(series[b, t + k, f], over = [k: 3])": (
        windows(v.series, 3, 1).mean(-1)
    ),
    "y[b, t: size(series, time) // 2, f] = max(series[b, 2 * t + k, f], over = [k: 2])": (
        v.series.reshape(3, 4, 2, 6).max(2)
    ),
    "y[b, p: 24, c] = image[b, c, p // 6, p % 6]": v.image.reshape(3, 4, 24).transpose(0, 2, 1),
    "n = size(volume, width); y[b, p: 2 * n] = volume[b, p // n, 0, 1, p % n]": (
        v.volume[:, :, 0, 1].reshape(3, 12)
    ),
    "y[b, t: 2 * size(series, time), f] = series[b, t // 2, f]": v.series.repeat(2, 1),
    "y[b, f: 6] = flat[b, (f + 2) % 6]": np.roll(v.flat, -2, 1),
    "y[b, i: 3, j: 2] = image[b, i * j, j, (i + 1) // 2]": (
        v.image[:, np.outer([0, 1, 2], [0, 1]), [0, 1], [[0], [1], [1]]]
    ),
    "y[b, i] = image[b, i, i, 5 - i]": v.image[:, range(4), range(4), range(5, 1, -1)],
    "y[b, t, f] = w[ids[b, t, 0], f]": v.w[IDS],
    "y[b, e, f] = series[b, ids[b, e, 0] + 1, f]": v.series[SAMPLES, IDS + 1],
    "y[b, t] = cube[ids[b, t, 0] % 2, ids[b, t, 0], ids[b, 0, 0]]": (
        v.cube[IDS % 2, IDS, IDS[:, :1]]
    ),
    "y[b, f] = flat[b, f] * [1, 2, 3, 4, 5, 6][f] + f / 2": (
        v.flat * np.arange(1, 7) + np.arange(6) / 2
    ),
    "y[b, f: 2] = sum(flat[b, 0] * flat[b, k], over = [k, unused: 3])": (
        np.repeat(3 * v.flat[:, :1] * v.flat.sum(1, keepdims=True), 2, 1)
    ),
    "y[b] = min(sum(series[b, t, f] ** 2, over = f), over = t)": (v.series**2).sum(2).min(1),
    "y = sum(w[i, i + 1] * flat[0, i], over = i: 5) + w[4, 5]": (
        np.diag(v.w, 1) @ v.flat[0, :5] + v.w[4, 5]
    ),
    "y[b, t, o] = log(1 + sum(masked[b, t, f] * w[o, f], over = f) ** 2)": (
        np.log1p((v.series @ v.w.T) ** 2) * PRESENT
    ),
    "z[b, t] = masked[b, t, 0]; y = softmax(z, over = 1)": (
        each_alone(lambda x: softmax(x[:, :1], 0))[..., 0]
    ),
    """scores[b, h: 2, i, j] =
           sum(series[b, i, 3 * h + d] * series[b, j, 3 * h + d], over = [d: 3]) / 2
       seen[b, h, i, j] = where(j <= i, scores[b, h, i, j], -1e9); weights = softmax(seen, over = 3)
       y[b, i, f] = sum(weights[b, f // 3, i, j] * series[b, j, f], over = j)""": (
        causal_attention(v.series)
    ),
    "z[b, t, f] = series[b, t, f]; y = z * [1, 2, 3, 4, 5, 6] + flat": (
        v.series * np.arange(1, 7) + v.flat[:, None]
    ),
    "y = series + slice(w, 0, 1, over = 0) + sum(cube * w[0, 0] + [1, 2, 3, 4, 5, 6])": (
        v.series + v.w[:1] + (v.cube * v.w[0, 0] + np.arange(1, 7)).sum()
    ),
    "table[r: 4, c] = w[r, c]; y = image * table": v.image * v.w[:4],
    """s[i, j] = flat[i, 0] * flat[j, 1]; own[i: size(flat, batch)] = i
       y = cross_entropy(softmax(s), own)""": (
        -np.log(np.diag(softmax(v.flat[:, :1] * v.flat[:, 1]))).mean()
    ),
    "y = sum(exp(cube), over = [0, -1]) * cube": np.exp(v.cube).sum((0, 2), keepdims=True) * v.cube,
    "y = image -> reshape(tensor(batch, 2, 2, 2, 2, 6)) -> max(over = 4) -> flatten": (
        v.image.reshape(3, 8, 2, 6).max(2).reshape(3, 48)
    ),
}

BUILT_INS = {
    "y = concat(flat, series, series, over = time)": (
        np.concatenate([v.flat[:, None], v.series, v.series], 1)
    ),
    "y = concat(flat, masked, over = time)": (
        np.concatenate([v.flat[:, None], v.series * PRESENT], 1)
    ),
    "y = concat(w, w, over = 0)": np.concatenate([v.w, v.w]),
    "y = slice(series, -3, over = time)": v.series[:, -3:],
    "y = slice(masked, 1, -1, over = time)": each_alone(lambda x: x[1:-1]),
    "y = crop(volume, like = maxpool3d(volume, 2))": v.volume[:, :, 1:3, :1, 1:4],
    "y = pad(masked, 1, 2, over = time) + 1": each_alone(lambda x: np.pad(x, [(1, 2), (0, 0)]) + 1),
    **{
        f"y = pad(image, 2, 3, over = [height, width], mode = {mode})": np.pad(
            v.image, [(0, 0), (0, 0), (2, 3), (2, 3)], theirs
        )
        for mode, theirs in {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}.items()
    },
    "y = reverse(masked, over = [time, features])": each_alone(lambda x: x[::-1, ::-1]),
    "y = cumsum(masked)": each_alone(lambda x: x.cumsum(0)),
    "y = cumsum(image, over = width)": v.image.cumsum(3),
    "y = avgpool3d(volume, 2) -> upsample([1, 2, 1])": (
        v.volume.reshape(3, 2, 2, 2, 1, 2, 3, 2).mean((3, 5, 7)).repeat(2, 3)
    ),
    "y = volume * global_maxpool(volume)": v.volume * v.volume.max((2, 3, 4), keepdims=True),
    "y = instancenorm(image)": normalized(v.image, 4),
    "y = groupnorm(masked, 2, trainable = false)": (
        each_alone(lambda x: normalized(x.T[None], 2)[0].T)
    ),
    "y = resize(image, [2, 3 / 4], mode = linear)": (
        interpolate(interpolate(v.image, 2, 8, 2), 3, 4, 0.75)
    ),
    "y = resize(image, like = maxpool2d(image, 2, stride = 1))": (
        v.image[:, :, :3][..., [0, 1, 2, 3, 4]]
    ),
    "y = resize(series, 1.5)": v.series[:, np.arange(12) * 2 // 3],
    "y = adaptive_avgpool(series, 3)": (
        np.stack([v.series[:, a:b].mean(1) for a, b in [(0, 3), (2, 6), (5, 8)]], 1)
    ),
    "y = adaptive_avgpool(image, 2)": v.image.reshape(3, 4, 2, 2, 2, 3).mean((3, 5)),
    "y = pixel_shuffle(image, 2)": (
        v.image.reshape(3, 1, 2, 2, 4, 6).transpose(0, 1, 4, 2, 5, 3).reshape(3, 1, 8, 12)
    ),
    "y = prelu(flat, trainable = false)": np.where(v.flat > 0, v.flat, v.flat / 4),
    "y = flat * (round(flat) + sign(flat) + floor(flat))": (
        v.flat * (v.flat.round() + np.sign(v.flat) + np.floor(v.flat))
    ),
    "y = not flat > 0 or flat > 1 and flat < 2": (v.flat <= 0) | (v.flat > 1) & (v.flat < 2),
    "y = round((ids - 2) / 2)": np.round((v.ids - 2) / 2),
    "y = (ids * 100000 * 100000 + ids - 7) % 1000 + (ids - 3) // -2": (
        (v.ids - 7) % 1000 + (v.ids - 3) // -2
    ),
    "y = one_hot(argmax(flat), 6) * flat": v.flat * (v.flat == v.flat.max(1, keepdims=True)),
    "y = argmax(masked, over = time)": (
        np.where(PRESENT, v.series, -np.inf).argmax(1, keepdims=True)
    ),
    "values, places = top_k(flat, 3); y = values + places": (
        -np.sort(-v.flat)[:, :3] + np.argsort(-v.flat)[:, :3]
    ),
    "y = scatter_sum(series, ids, like = series)": scattered(),
    "y = series -> reshape(rnn(1)) -> stft(8, 2)": spectrum(SIGNAL),
    "y = series -> reshape(rnn(1)) -> stft(8, 2) -> mel(2, 8000)": mel_bands(spectrum(SIGNAL)),
    "y = series -> reshape(rnn(1)) -> stft(8, 2, causal = true) -> istft(8, 2)": (
        np.pad(SIGNAL, [(0, 0), (6, 0)])[:, :48, None]
    ),
    "y = grad(attend(series, series, series, heads = 2, causal = true, scale = 0.5), series)": (
        slopes(causal_attention, v.series)
    ),
    "y = grad(grad(sin(flat) * flat, flat), flat)": 2 * np.cos(v.flat) - v.flat * np.sin(v.flat),
    "y = grad(cumsum(masked) ** 2, masked)": (
        each_alone(lambda x: 2 * x.cumsum(0)[::-1].cumsum(0)[::-1])
    ),
}


def descending_cell(h, x):
    after = h - np.cos(h * x) * x / 2
    return after, h * (h * x * np.sin(h * x) - np.cos(h * x)) / 2


def learning_cell(w, x):
    error = np.einsum("bof,bf->bo", np.broadcast_to(w, (3, 6, 6)), x) - np.tanh(x)
    return w - np.einsum("bo,bf->bof", error, x) / 16, error


CELLS = {
    "y = series -> each_step(around)": v.series + v.series.reshape(3, 8, 2, 3).max(2).repeat(2, 2),
    "y = series -> scan(outer)": scanned(outer_cell, 0),
    "y = masked -> scan(outer)": scanned(outer_cell, 0) * PRESENT,
    "memory[b, s, f] = image[b, 0, s, f]; y = series -> scan(reading(memory))": (
        scanned(reading_cell, v.flat)
    ),
    "memory[b, s, f] = image[b, 0, s, f]; y = series -> scan(attending(memory))": (
        scanned(reading_cell, v.flat)
    ),
    "y = series -> scan(attending(masked))": scanned(recalling_cell, v.flat),
    "y = series -> scan(pictured)": scanned(image_cell, v.cube[None, :, :2, :3]),
    "y = series -> scan(descending)": scanned(descending_cell, v.flat),
    "y = masked -> scan(descending)": scanned(descending_cell, v.flat) * PRESENT,
    "y = series -> scan(learning)": scanned(learning_cell, v.cube[:1]),
    "y = series -> scan(running)": (
        scanned(lambda h, x: [np.tanh(h.cumsum(1) + x)] * 2, np.zeros((3, 6)))
    ),
}

DEFS = """
    def around(x) =
        x + (x -> reshape(cnn(1, 2, 3)) -> maxpool2d([2, 1]) -> upsample([1, 2]) -> flatten)
    def outer(x) {
        state h: tensor(batch, 5, 6)
        h'[b, d, n] = tanh(h[b, d, n] / 2 + x[b, n] * w[d, n])
        y[b, d] = sum(h'[b, d, n] * x[b, n], over = n)
        return y
    }
    def reading(x, memory) {
        state h: ff(6) = flat
        scores[b, s] = sum((h[b, f] + x[b, f]) * memory[b, s, f], over = f)
        weights = softmax(scores, over = 1)
        h'[b, f] = sum(weights[b, s] * memory[b, s, f], over = s)
        return h'
    }
    def attending(x, memory) {
        state h: ff(6) = flat
        h' = attend(reshape(h + x, rnn(6)), memory, memory, heads = 1, scale = 1) -> flatten
        return h'
    }
    def pictured(x) {
        first[c, r: 2, k: 3] = cube[c, r, k]
        state h: cnn(2, 2, 3) = first
        h' = tanh(reshape(x, cnn(1, 2, 3)) + h - global_maxpool(h))
        return flatten(h')
    }
    def descending(x) {
        state h: ff(6) = flat
        h' = h - grad(sum(sin(h * x), over = features), h) / 2
        return grad(h * h', x)
    }
    def learning(x) {
        first[o, f] = cube[0, o, f]
        state fast: tensor(batch, 6, 6) = first
        error[b, o] = sum(fast[b, o, f] * x[b, f], over = f) - tanh(x[b, o])
        fast' = fast - grad(error ** 2, fast) / 32
        return error
    }
    def running(x) {
        state h: ff(6)
        h' = tanh(cumsum(h, over = features) + x)
        return h'
    }
"""

GROUPS = {"notation": NOTATION, "built-ins": BUILT_INS, "cells": CELLS}


def model_of(programs):
    """Has the outputs y0, y1, … and a loss that all of them and all the weights reach."""
    lines = [HEADER, DEFS]
    for i, program in enumerate(programs):
        body = program.replace("; ", "\n")
        lines += [f"def program{i}() {{\n{body}\nreturn y\n}}", f"output y{i} = program{i}()"]
    terms = [f"mean(sin(y{i}))" for i in range(len(programs))] + [
        f"mean({name})" for name in WEIGHTS
    ]
    return "\n".join([*lines, f"train {' + '.join(terms)} with sgd(lr = 1)"])
