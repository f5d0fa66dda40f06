"""Decoding in ONNX Runtime, on a graph of its fused operators with a cache that stays in place."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from decoding_protocol import (
    WINDOW,
    Job,
    Result,
    cached,
    perplexity,
    read_weights,
    token_seconds,
)
from onnx import helper, numpy_helper

from workloads import Array

# On x86-64 it has no product of 16-bit floats, and widens such weights to f32 as it loads them.
VARIANTS = {
    "f32": ["f32"],
    "bf16": ["f32"],
    "int8": ["dynamic-8", "blocks-8"],
    "int4": ["blocks-4"],
}
FUSED = "com.microsoft"


class _Graph:
    def __init__(self, variant: str) -> None:
        self.variant = variant
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []

    def constant(self, array: Array) -> str:
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
        return name

    def node(self, operator: str, inputs: list[str], *further: str, **attributes: Any) -> str:
        """Gives the name of the first output. `further` names the others."""
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name, *further], **attributes))
        return name

    def dense(self, x: str, weight: Array, is_embedding: bool = False) -> str:
        if self.variant == "f32":
            return self.node("MatMul", [x, self.constant(weight.T)])
        if self.variant == "dynamic-8":
            # Seven bits, as its reduce_range gives, since AVX2's product of bytes can saturate.
            scales = np.abs(weight).max(1) / 64
            steps = self.constant(np.rint(weight.T / scales).astype(np.int8))
            return self.node(
                "DynamicQuantizeMatMul", [x, steps, self.constant(scales)], domain=FUSED
            )
        from onnxruntime.quantization import matmul_nbits_quantizer as nbits

        # As nnc does, it leaves the tied embedding 8 bits.
        bits, block = (4, 32) if self.variant == "blocks-4" and not is_embedding else (8, 64)
        config = nbits.DefaultWeightOnlyQuantConfig(block, is_symmetric=True, bits=bits)
        quantizer = nbits.DefaultWeightOnlyQuantizer(config)
        steps, scales, _ = quantizer.qbits_block_quant(np.ascontiguousarray(weight.T))
        return self.node(
            "MatMulNBits",
            [x, self.constant(steps), self.constant(scales)],
            domain=FUSED,
            N=weight.shape[0],
            K=weight.shape[1],
            bits=bits,
            block_size=block,
            accuracy_level=4,  # its quickest, which rounds the activations to 8 bits
        )


def _cache_names(config: Any) -> list[str]:
    return [f"{kind}{n}" for n in range(config["num_hidden_layers"]) for kind in ("key", "value")]


def _cache_shape(config: Any) -> list[int]:
    head_size = config["hidden_size"] // config["num_attention_heads"]
    return [1, config["num_key_value_heads"], WINDOW, head_size]


def _write_model(job: Job, variant: str, path: Path) -> None:
    config, graph = job.config, _Graph(variant)
    weights = {name[len("model.") : -len(".weight")]: w for name, w in read_weights(job).items()}
    head_size, epsilon = _cache_shape(config)[-1], config["rms_norm_eps"]
    rates = config["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
    angles = np.outer(range(WINDOW), rates)
    rotations = [graph.constant(part(angles).astype(np.float32)) for part in (np.cos, np.sin)]

    def add_and_norm(residual: str, change: str, name: str) -> tuple[str, str]:
        inputs, total = [residual, change, graph.constant(weights[name])], f"before.{name}"
        operator = "SkipSimplifiedLayerNormalization"
        return total, graph.node(operator, inputs, "", "", total, domain=FUSED, epsilon=epsilon)

    residual = graph.node("Gather", [graph.constant(weights["embed_tokens"]), "tokens"])
    scale = graph.constant(weights["layers.0.input_layernorm"])
    x = graph.node("SimplifiedLayerNormalization", [residual, scale], epsilon=epsilon)
    for n in range(config["num_hidden_layers"]):
        layer = f"layers.{n}"
        stacked = np.concatenate([weights[f"{layer}.self_attn.{part}_proj"] for part in "qkv"])
        past = [f"past.key{n}", f"past.value{n}", "last", "length"]
        mixed = graph.node(
            "GroupQueryAttention",
            [graph.dense(x, stacked), "", "", *past, *rotations],
            f"present.key{n}",
            f"present.value{n}",
            domain=FUSED,
            num_heads=config["num_attention_heads"],
            kv_num_heads=config["num_key_value_heads"],
            do_rotary=1,
        )
        change = graph.dense(mixed, weights[f"{layer}.self_attn.o_proj"])
        residual, x = add_and_norm(residual, change, f"{layer}.post_attention_layernorm")
        gate, up = (graph.dense(x, weights[f"{layer}.mlp.{part}_proj"]) for part in ("gate", "up"))
        gated = graph.node("Mul", [graph.node("QuickGelu", [gate], domain=FUSED, alpha=1.0), up])
        change = graph.dense(gated, weights[f"{layer}.mlp.down_proj"])
        following = f"layers.{n + 1}.input_layernorm"
        residual, x = add_and_norm(residual, change, following if following in weights else "norm")
    graph.dense(x, weights["embed_tokens"], is_embedding=True)
    graph.nodes[-1].output[0] = "logits"

    port, real, whole = (
        helper.make_tensor_value_info,
        onnx.TensorProto.FLOAT,
        onnx.TensorProto.INT32,
    )
    inputs = [
        port("tokens", whole, [1, "time"]),
        port("last", whole, [1]),
        port("length", whole, []),
    ]
    outputs = [port("logits", real, [1, "time", config["vocab_size"]])]
    for name in _cache_names(config):
        inputs.append(port(f"past.{name}", real, _cache_shape(config)))
        outputs.append(port(f"present.{name}", real, _cache_shape(config)))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "llama", inputs, outputs, graph.initializers),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)],
    )
    path.write_bytes(model.SerializeToString())


def measure(job: Job, variant: str) -> Result:
    path = cached(job.cache / f"{variant}.onnx", lambda path: _write_model(job, variant, path))
    options, config = onnxruntime.SessionOptions(), job.config
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    binding, over = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
    caches = {name: np.zeros(_cache_shape(config), np.float32) for name in _cache_names(config)}
    for name, cache in caches.items():
        binding.bind_ortvalue_input(f"past.{name}", over(cache))
        binding.bind_ortvalue_output(f"present.{name}", over(cache))
    last, length = np.zeros(1, np.int32), np.zeros((), np.int32)
    binding.bind_ortvalue_input("last", over(last))
    binding.bind_ortvalue_input("length", over(length))

    def bind(tokens: Array) -> Array:
        logits = np.empty((*tokens.shape, config["vocab_size"]), np.float32)
        binding.bind_ortvalue_input("tokens", over(tokens))
        binding.bind_ortvalue_output("logits", over(logits))
        return logits

    def run_to(position: int) -> None:
        last[0], length[()] = position, position + 1
        session.run_with_iobinding(binding)

    def predict(tokens: list[int]) -> Array:
        chunk = np.array([tokens], np.int32)
        logits = bind(chunk)
        run_to(len(tokens) - 1)
        return logits[0]  # type: ignore[no-any-return]

    score = perplexity(predict, job.tokens)
    token = np.ones((1, 1), np.int32)
    logits = bind(token)
    seconds = token_seconds(lambda: None, run_to)
    assert logits.any()
    return Result(seconds, score)
