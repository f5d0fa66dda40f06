"""Tiny models in the forms that GPT-2 and Llama are published in, computed by NumPy."""

import numpy as np

from helpers import ROOT

# The token table is large enough for the runtime to pack it.
VOCABULARY, WIDTH, HEADS, LAYERS, HIDDEN, POSITIONS = 523, 32, 4, 2, 40, 24
FLAGS = (f"-Dvocabulary={VOCABULARY}", f"-Dwidth={WIDTH}", f"-Dheads={HEADS}")
FLAGS += (f"-Dlayers={LAYERS}", f"-Dhidden={HIDDEN}")


def draw(shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}


def split_heads(x):
    return x.reshape(*x.shape[:2], -1, WIDTH // HEADS).swapaxes(1, 2)


def attend(q, k, v):
    k, v = (np.repeat(x, HEADS // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    shares = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
    mixed = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(1, 2)
    return mixed.reshape(*mixed.shape[:2], WIDTH)


def unit_length(x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)


class Gpt2:
    source = ROOT / "models/gpt2.nn"
    flags = (*FLAGS, f"-Dpositions={POSITIONS}")

    def __init__(self):
        layers = {"ln_f": (WIDTH,)}
        for i in range(LAYERS):
            layers |= {
                f"h.{i}.ln_1": (WIDTH,),
                f"h.{i}.attn.c_attn": (WIDTH, 3 * WIDTH),
                f"h.{i}.attn.c_proj": (WIDTH, WIDTH),
                f"h.{i}.ln_2": (WIDTH,),
                f"h.{i}.mlp.c_fc": (WIDTH, HIDDEN),
                f"h.{i}.mlp.c_proj": (HIDDEN, WIDTH),
            }
        self.weights = draw(
            {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
            | {f"{name}.weight": shape for name, shape in layers.items()}
            | {f"{name}.bias": shape[-1:] for name, shape in layers.items()}
        )
        mask = np.tril(np.ones((1, 1, POSITIONS, POSITIONS), "f4"))
        held = self.weights | {f"h.{i}.attn.bias": mask for i in range(LAYERS)}
        self.published = {f"transformer.{name}": array for name, array in held.items()}

    def dense(self, x, name):
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def norm(self, x, name):
        x = unit_length(x - x.mean(-1, keepdims=True))
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def logits(self, tokens):
        table = self.weights["wte.weight"].astype("f8")
        x = table[tokens[..., 0]] + self.weights["wpe.weight"][: tokens.shape[1]]
        for block in (f"h.{i}" for i in range(LAYERS)):
            joined = self.dense(self.norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
            mixed = attend(*map(split_heads, np.split(joined, 3, axis=2)))
            x = x + self.dense(mixed, f"{block}.attn.c_proj")
            h = self.dense(self.norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
            h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
            x = x + self.dense(h, f"{block}.mlp.c_proj")
        return self.norm(x, "ln_f") @ table.T


def rotate(x):
    half = x.shape[3] // 2
    angles = np.arange(x.shape[2])[:, None] / 100000 ** (np.arange(half) / half)
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], axis=3)


class Llama:
    source = ROOT / "models/llama.nn"
    flags = (*FLAGS, f"-Dkv_heads={HEADS // 2}")

    def __init__(self):
        block = {
            "input_layernorm": (WIDTH,),
            "self_attn.q_proj": (WIDTH, WIDTH),
            "self_attn.k_proj": (WIDTH // 2, WIDTH),
            "self_attn.v_proj": (WIDTH // 2, WIDTH),
            "self_attn.o_proj": (WIDTH, WIDTH),
            "post_attention_layernorm": (WIDTH,),
            "mlp.gate_proj": (HIDDEN, WIDTH),
            "mlp.up_proj": (HIDDEN, WIDTH),
            "mlp.down_proj": (WIDTH, HIDDEN),
        }
        shapes = {"embed_tokens": (VOCABULARY, WIDTH), "norm": (WIDTH,)}
        shapes |= {f"layers.{i}.{name}": block[name] for i in range(LAYERS) for name in block}
        self.weights = draw({f"model.{name}.weight": shape for name, shape in shapes.items()})
        self.published = self.weights

    def dense(self, x, name):
        return x @ self.weights[f"model.{name}.weight"].T

    def norm(self, x, name):
        return unit_length(x) * self.weights[f"model.{name}.weight"]

    def logits(self, tokens):
        x = self.weights["model.embed_tokens.weight"].astype("f8")[tokens[..., 0]]
        for block in (f"layers.{i}" for i in range(LAYERS)):
            h = self.norm(x, f"{block}.input_layernorm")
            q, k, v = (split_heads(self.dense(h, f"{block}.self_attn.{n}_proj")) for n in "qkv")
            x = x + self.dense(attend(rotate(q), rotate(k), v), f"{block}.self_attn.o_proj")
            h = self.norm(x, f"{block}.post_attention_layernorm")
            gate, up = (self.dense(h, f"{block}.mlp.{n}_proj") for n in ("gate", "up"))
            x = x + self.dense(gate / (1 + np.exp(-gate)) * up, f"{block}.mlp.down_proj")
        return self.dense(self.norm(x, "norm"), "embed_tokens")
