"""Counts what attention and the decoding of a token do on CUDA in bf16, for sm_90, without a GPU.

Bytes and tensor-core instructions come from the simulated driver. Other instructions come from the
disassembly. Every warp is counted in every tile, with both sides of every branch but the one that
masks the diagonal, which gives an upper bound. Nothing is timed.
"""

import importlib.metadata
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from cuda_counts import BENCH, BUILD, nnc

FLAGS = ["--precision", "bf16", "--arch", "sm_90"]
STEPS, DEPTH, HEADS = 1024, 64, 8 * 12
MMA_FLOP = 4096  # of one bf16 instruction
WARPS, OWN_ROWS, TILE_ROWS = 8, 128, 64


def simulate(folder: Path, *command: object) -> list[Any]:
    report = folder / "report.json"
    variables = {"LD_LIBRARY_PATH": str(BUILD / "gpusim"), "NNC_GPUSIM_REPORT": str(report)}
    nnc(*command, "--device", "cuda", **variables)
    return list(json.loads(report.read_text())["launches"])


def disassemble(cubin: Path) -> dict[str, str]:
    """The text of each kernel, by its name."""
    files = importlib.metadata.files("nvidia-cuda-nvdisasm") or []
    tool = next(file.locate() for file in files if file.name == "nvdisasm")
    text = subprocess.check_output([str(tool), "--print-code", str(cubin)], text=True)
    pieces = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def instructions(text: str) -> int:
    return len(re.findall(r"^\s+/\*[0-9a-f]{4,}\*/", text, flags=re.MULTILINE))


def sweep_loops(text: str) -> list[str]:
    """The outermost loops that hold tensor-core instructions."""
    labels = {found[1]: found.start() for found in re.finditer(r"^(\.L_\w+):", text, re.MULTILINE)}
    jumps = [(labels[found[1]], found.end()) for found in re.finditer(r"BRA `\((\.L_\w+)\)", text)]
    loops: list[tuple[int, int]] = []
    for start, end in sorted(jump for jump in jumps if jump[0] < jump[1]):
        if "HMMA" in text[start:end] and not (loops and start < loops[-1][1]):
            loops.append((start, end))
    return [text[start:end] for start, end in loops]


def issued(text: str) -> int:
    """Warp instructions for one head. Each sweep's blocks visit the tiles up to the diagonal."""
    blocks = STEPS // OWN_ROWS
    turns = sum((block + 1) * OWN_ROWS // TILE_ROWS for block in range(blocks))
    loops = sweep_loops(text)
    looped = sum(map(instructions, loops))
    stretches = re.split(r"^\.L_\w+:|(?<=BRA )", "".join(loops), flags=re.MULTILINE)
    masking = sum(instructions(one) for one in stretches if "-INF" in one and "HMMA" not in one)
    diagonal = blocks * OWN_ROWS // TILE_ROWS  # only these tiles have scores to mask
    outside = instructions(text) - looped
    return WARPS * (turns * (looped - masking) + diagonal * masking + blocks * outside)


def count_attention(folder: Path) -> None:
    """Heads are alike and apart, so one is run, and stands for all."""
    source, flags = (
        BENCH / "models/attention.nn",
        [*FLAGS, "--target", "cuda", "--no-stream", "-Dheads=1"],
    )
    nnc(source, "-o", folder / "sources", "--emit", "c", *flags)
    nnc(source, "-o", folder / "model.so", *flags)
    kernels = disassemble(folder / "sources/sm_90.bin")
    np.save(folder / "x.npy", np.random.default_rng(0).normal(size=(1, STEPS, DEPTH)).astype("f4"))
    data = ["--data", f"x={folder}/x.npy", f"t={folder}/x.npy", "--epochs", 1, "--batch", 1]
    launches = simulate(folder, "train", folder / "model.so", *data, "-o", folder / "w.safetensors")
    text = (folder / "sources/kernels.cu").read_text()
    bodies = dict(re.findall(r"\) (\w+)\(\n(.*?)\n}\n", text, flags=re.DOTALL))
    useful = 4 * DEPTH * STEPS * (STEPS + 1) // 2
    for name, calls, flop in [
        ("forward", ["forward"], useful),
        ("backward", ["query_gradient", "key_gradients"], 2.5 * useful),
    ]:
        holders = [
            next(one for one in launches if f"Kernels::{call}(" in bodies[one["name"]])
            for call in calls
        ]
        found = list({one["name"]: one for one in holders}.values())
        per_flop = sum(issued(kernels[one["name"]]) for one in found) * MMA_FLOP / flop
        multiplied = sum(one["instructions"]["mma"] for one in found) * MMA_FLOP / flop
        loaded, stored = (
            sum(one[way]["bytes"] for one in found) * HEADS / 1e6
            for way in ["global_loads", "global_stores"]
        )
        print(
            f"attention, {name}: at most {per_flop:.1f} I/F, {multiplied:.2f} issued over useful "
            f"FLOP, {loaded:.0f} MB loaded, {stored:.0f} MB stored"
        )


def count_token() -> None:
    command = ["plan", BENCH / "models/decoder.nn", "--device", "cuda", "--stream", 1, "--batch", 1]
    plan = json.loads(nnc(*command, *FLAGS, "--json"))
    attention = [one for one in plan["launches"] if "attention" in one["schedule"]]
    weights = sum(one["bytes"] for one in plan["launches"] if one not in attention)
    print(
        f"one token: {plan['launch_count']} launches, {weights / 1e6:.0f} MB outside attention, "
        f"{min(one['grid'] for one in attention)} blocks in attention, "
        f"{max(one['spill_bytes'] for one in plan['launches'])} bytes spilled"
    )


def count_cache(folder: Path) -> None:
    """Layers are alike too."""
    np.save(folder / "tokens.npy", np.zeros((1, 1, 1), np.int32))
    command = ["run", BENCH / "models/decoder.nn", "-Dlayers=1", "-Dvocabulary=8", *FLAGS]
    launches = simulate(folder, *command, "--stream", 1, "--input", folder / "tokens.npy")
    steps = [one for one in launches if one["name"].startswith("stream_step")]
    # The cache is written beside the projection after the attention, which stores one residual.
    written = steps[2]["global_stores"]["bytes"] - 768 * 4
    print(f"one token: {12 * written / 1e3:.0f} kB written to the caches")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        count_attention(Path(folder))
        count_token()
        count_cache(Path(folder))


if __name__ == "__main__":
    main()
