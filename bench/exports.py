"""Published networks with random weights, as PyTorch exports them to ONNX.

The exporter folds each batch norm into its convolution, which is the form that the peers run best.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from workloads import Arrays

Example = tuple[Any, dict[str, Any]]  # a module, and its inputs by name


def whisper() -> Example:
    """The encoder of whisper-tiny, whose sizes are the configuration's defaults."""
    import torch
    import transformers

    model = transformers.WhisperModel(transformers.WhisperConfig())
    return model.encoder, {"input_features": torch.randn(1, 80, 3000)}


def from_timm(name: str) -> Example:
    import timm
    import torch

    if not timm.is_model(name):
        raise SystemExit(f"bench: {name} is neither an ONNX file nor a network that timm knows")
    model = timm.create_model(name)
    return model, {"x": torch.randn(1, *model.pretrained_cfg["input_size"])}


def bert(sequences: int = 8) -> Example:
    """MiniLM's six layers of 384, on sequences that are padded to 128 tokens."""
    import torch
    import transformers

    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    lengths = 128 - 8 * torch.arange(sequences)
    return transformers.BertModel(config), {
        "input_ids": torch.randint(config.vocab_size, (sequences, 128)),
        "attention_mask": (torch.arange(128) < lengths[:, None]).long(),
    }


TRANSFORMERS: dict[str, Callable[[], Example]] = {
    "bert": bert,
    "minilm": lambda: bert(1),
    "whisper": whisper,
}
NETWORKS = [
    "resnet50",
    "mobilenetv3_large_100",
    "efficientnet_b0",
    "convnext_atto",
    "vit_small_patch16_224",
    "bert",
    "whisper",
]
INT8_NETWORKS = ["resnet50", "minilm"]


def make_lifelike(module: Any, inputs: dict[str, Any]) -> None:
    """New networks have biases and scales of 0 or 1, whose work an exporter drops, and batch norms
    without statistics, under which the values dwindle from layer to layer."""
    import torch

    norms = [part for part in module.modules() if isinstance(part, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
        for norm in norms:
            norm.momentum = 1
        if norms:
            module.train()(torch.randn(4, *inputs["x"].shape[1:]))


def export(name: str, folder: Path) -> Path:
    """Writes NAME.onnx, and its inputs and PyTorch's outputs as NAME.npz, unless they are there."""
    path = folder / f"{name}.onnx"
    if path.with_suffix(".npz").exists():
        return path
    import torch

    torch.manual_seed(0)
    module, inputs = TRANSFORMERS[name]() if name in TRANSFORMERS else from_timm(name)
    make_lifelike(module, inputs)
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(module.eval(), (), path, kwargs=inputs, external_data=False, verbose=False)
    with torch.no_grad():
        result = module(**inputs)
    outputs = result.values() if isinstance(result, dict) else [result]
    arrays = {f"in{i}": tensor.numpy() for i, tensor in enumerate(inputs.values())}
    arrays |= {f"out{i}": tensor.numpy() for i, tensor in enumerate(outputs)}
    np.savez(path.with_suffix(".npz"), **arrays)
    return path


def quantize(model: Path, inputs: Arrays, folder: Path) -> Path:
    """Writes NAME-int8.onnx unless it is there, as ONNX Runtime's manual advises: with activations
    calibrated in a convolutional network, and scaled in each call in a transformer."""
    path = folder / f"{model.stem}-int8.onnx"
    if path.exists() and path.stat().st_mtime > model.stat().st_mtime:
        return path
    import onnx
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
        batches = iter([inputs])

        def get_next(self) -> Arrays | None:
            return next(self.batches, None)

    folder.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    operators = [node.op_type for node in onnx.load(model).graph.node]
    if operators.count("Conv") > operators.count("MatMul"):
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            model, draft, Calibration(), per_channel=True, activation_type=unsigned
        )
    else:
        quantization.quantize_dynamic(model, draft, ["MatMul"], per_channel=True)
    return draft.replace(path)
