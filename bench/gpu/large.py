"""Published networks and large layers."""

from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np

from workloads import Arrays, Shape, Tensor, Workload, mlp, resnet18

GpuLayers = Any  # with_torch's or with_jax's, which only that peer's own process imports
HEAD_FEATURES = 64
DESCENT_RATE = 0.01  # of models/attention.nn


def copies(nn: GpuLayers, name: str) -> list[str]:
    """The names of the blocks that a `repeat` made."""
    count = len([weight for weight in nn.weights if weight.endswith(".in_proj_weight")])
    return [f"{name}.{number}" for number in range(count)]


def resnet50(nn: GpuLayers, x: Tensor) -> Tensor:
    def unit(name: str, x: Tensor, pad: int = 0, stride: int = 1) -> Tensor:
        return nn.batchnorm(f"{name}.1", nn.conv(f"{name}.0", x, (pad, pad), stride))

    def relu(x: Tensor) -> Tensor:
        return nn.activate("relu", x)

    def bottleneck(name: str, x: Tensor, stride: int = 1) -> Tensor:
        x = unit(f"{name}.1", relu(unit(f"{name}.0", x)), 1, stride)
        return unit(f"{name}.2", relu(x))

    x = nn.maxpool(relu(unit("entry", nn.image(x), 3, 2)), 2, 3, 2, (1, 1))
    for layer, blocks in enumerate([3, 4, 6, 3], 1):
        first, stride = f"layer{layer}.0", min(layer, 2)
        x = relu(bottleneck(f"{first}.0", x, stride) + unit(f"{first}.1", x, 0, stride))
        for block in range(blocks - 1):
            x = relu(x + bottleneck(f"layer{layer}.1.{block}", x))
    return nn.dense("logits", nn.average(x))


def pre_norm_blocks(nn: GpuLayers, names: list[str], x: Tensor, causal: bool) -> Tensor:
    for name in names:
        normal = nn.layernorm(f"{name}.mixed.0", x)
        x = x + nn.attention(f"{name}.mixed.1", normal, x.shape[-1] // HEAD_FEATURES, causal)
        hidden = nn.activate("gelu", nn.dense(f"{name}.1", nn.layernorm(f"{name}.0", x)))
        x = x + nn.dense(f"{name}.2", hidden)
    return x


def vit(nn: GpuLayers, x: Tensor) -> Tensor:
    x = nn.after_token("token", nn.conv("patches", nn.image(x), (0, 0), 16))
    x = pre_norm_blocks(nn, copies(nn, "body"), nn.positioned("placed", x), causal=False)
    return nn.dense("logits.1", nn.layernorm("logits.0", x[:, 0]))


def bert(nn: GpuLayers, tokens: Tensor) -> Tensor:
    x = nn.layernorm("placed.2", nn.positioned("placed.1", nn.embedding("placed.0", tokens)))
    for name in copies(nn, "y"):
        mixed = nn.attention(f"{name}.mixed.0", x, x.shape[-1] // HEAD_FEATURES)
        x = nn.layernorm(f"{name}.mixed.1", x + mixed)
        hidden = nn.activate("gelu", nn.dense(f"{name}.0", x))
        x = nn.layernorm(f"{name}.2", x + nn.dense(f"{name}.1", hidden))
    return x


def gpt2(nn: GpuLayers, tokens: Tensor) -> Tensor:
    x = nn.positioned("placed.1", nn.embedding("placed.0", tokens))
    x = pre_norm_blocks(nn, copies(nn, "logits.0"), x, causal=True)
    return nn.dense("logits.2", nn.layernorm("logits.1", x))


def attention(nn: GpuLayers, x: Tensor) -> Tensor:
    return nn.attention("y", x, x.shape[-1] // HEAD_FEATURES, causal=True)


def dense(nn: GpuLayers, x: Tensor) -> Tensor:
    return nn.dense("y", x)


@dataclass(frozen=True)
class Large(Workload):
    """Its loss may also be "squares", which it trains by plain descent."""

    goal: float = 1
    flags: list[str] = field(default_factory=list)  # for nnc
    vocabulary: int = 0  # if the input is tokens
    prompt_steps: int = 0  # if each call is one more step of a stream

    def tokens(self, shape: Shape) -> Tensor:
        return np.random.default_rng(1).integers(0, self.vocabulary, shape, np.int32)

    def prompt(self) -> Tensor:
        return self.tokens((1, self.prompt_steps, 1))

    def data(self) -> Arrays:
        if self.vocabulary:
            return {self.input[0]: self.tokens(self.input[1])}
        arrays = super().data()
        if self.loss:
            arrays["t"] = np.random.default_rng(2).standard_normal(self.output[1], np.float32)
        return arrays


def streams(workload: Workload) -> TypeGuard[Large]:
    return isinstance(workload, Large) and workload.prompt_steps > 0


def large_workloads(rehearsal: bool) -> list[Large]:
    """For the simulator, the same models are made tiny."""

    def size(whole: int, tiny: int) -> int:
        return tiny if rehearsal else whole

    def defined(**constants: int) -> list[str]:
        return [f"-D{name}={value}" for name, value in constants.items()]

    heads, layers, steps = size(12, 1), size(12, 2), size(1024, 8)
    side, patches, features = size(224, 32), size(14, 2), size(4096, 72)
    width, bert_words, gpt_words = HEAD_FEATURES * heads, size(30522, 50), size(50257, 50)
    sequences, matrix = (8, steps, width), (4096, features)
    return [
        Large(
            "resnet50-64",
            resnet50,
            ("image", (64, 3, side, side)),
            ("logits", (64, 1000)),
            flags=defined(side=side, width=size(64, 2)),
        ),
        Large(
            "vit-64",
            vit,
            ("image", (64, 3, 16 * patches, 16 * patches)),
            ("logits", (64, 1000)),
            flags=defined(side=patches, heads=heads, layers=layers),
        ),
        Large(
            "bert-32",
            bert,
            ("tokens", (32, size(128, 8), 1)),
            ("y", (32, size(128, 8), width)),
            flags=defined(heads=heads, layers=layers, vocabulary=bert_words),
            vocabulary=bert_words,
        ),
        Large(
            "gpt2-token",
            gpt2,
            ("tokens", (1, 1, 1)),
            ("logits", (1, 1, gpt_words)),
            flags=defined(heads=heads, layers=layers, vocabulary=gpt_words, window=steps),
            vocabulary=gpt_words,
            prompt_steps=steps,
        ),
        Large(
            "attention-8", attention, ("x", sequences), ("y", sequences), flags=defined(heads=heads)
        ),
        Large(
            "attention-train",
            attention,
            ("x", sequences),
            ("y", sequences),
            loss="squares",
            flags=defined(heads=heads),
        ),
        Large(
            "dense-4096",
            dense,
            ("x", matrix),
            ("y", matrix),
            flags=[*defined(width=features), "--blas=off"],
        ),
        Large("resnet18-64", resnet18, ("image", (64, 3, 224, 224)), ("logits", (64, 1000))),
        Large("mlp-1048576", mlp, ("x", (2**20, 64)), ("logits", (2**20, 16))),
    ]


LARGE = [workload.name for workload in large_workloads(rehearsal=False)]
