"""Published networks with random weights, as PyTorch exports them to ONNX.

The exporter folds each batch norm into its convolution, which is the form that the peers run best.
"""

from pathlib import Path
from typing import Any

import numpy as np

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


def bert() -> Example:
    """Six layers of 384, on 8 sequences that are padded to 128 tokens."""
    import torch
    import transformers

    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    lengths = torch.arange(128, 64, -8)
    return transformers.BertModel(config), {
        "input_ids": torch.randint(config.vocab_size, (8, 128)),
        "attention_mask": (torch.arange(128) < lengths[:, None]).long(),
    }


TRANSFORMERS = {"bert": bert, "whisper": whisper}
NETWORKS = [
    "resnet50",
    "mobilenetv3_large_100",
    "efficientnet_b0",
    "convnext_atto",
    "vit_small_patch16_224",
    *TRANSFORMERS,
]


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
