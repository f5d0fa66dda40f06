"""Published transformers with random weights, as PyTorch exports them to ONNX."""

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


def vit() -> Example:
    import timm
    import torch

    return timm.create_model("vit_small_patch16_224"), {"x": torch.randn(1, 3, 224, 224)}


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


NETWORKS = {"whisper": whisper, "vit": vit, "bert": bert}


def export(name: str, folder: Path) -> Path:
    """Writes NAME.onnx, and its inputs and PyTorch's outputs as NAME.npz, unless they are there."""
    path = folder / f"{name}.onnx"
    if path.with_suffix(".npz").exists():
        return path
    import torch

    torch.manual_seed(0)
    module, inputs = NETWORKS[name]()
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(module.eval(), (), path, kwargs=inputs, external_data=False, verbose=False)
    with torch.no_grad():
        result = module(**inputs)
    outputs = result.values() if isinstance(result, dict) else [result]
    arrays = {f"in{i}": tensor.numpy() for i, tensor in enumerate(inputs.values())}
    arrays |= {f"out{i}": tensor.numpy() for i, tensor in enumerate(outputs)}
    np.savez(path.with_suffix(".npz"), **arrays)
    return path
