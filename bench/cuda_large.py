"""Counts what large work does on CUDA, in bf16 for sm_90, without a GPU. Nothing is timed.

I/F is warp instructions for 4,096 useful FLOP, which is one mma.sync. It comes from the
disassembly, with both sides of every branch, which gives an upper bound. Bytes come from the
simulated driver or from `nnc plan`. If Triton is installed, its kernels are counted the same way.
"""

import argparse
import importlib.util
import json
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cuda_counts import BENCH, BUILD, nnc
from disassembly import (
    MMA_FLOP,
    disassemble,
    instructions,
    issued_by_product,
    loops,
    main_loop,
    tensor_flop,
)

FLAGS = ["--precision", "bf16", "--arch", "sm_90"]
STEPS, DEPTH, HEADS = 1024, 64, 8 * 12
WARPS, OWN_ROWS, TILE_ROWS = 8, 128, 64
PEAK_FLOP = 989e12  # of an H100's tensor cores, by its data sheet


@dataclass
class Row:
    count: str
    value: float
    most: float | None = None  # the target
    least: float | None = None
    triton: float | None = None

    def meets_target(self) -> bool:
        return (self.most is None or self.value <= self.most) and self.value >= (self.least or 0)


def simulate(folder: Path, *command: object) -> list[Any]:
    report = folder / "report.json"
    variables = {"LD_LIBRARY_PATH": str(BUILD / "gpusim"), "NNC_GPUSIM_REPORT": str(report)}
    nnc(*command, "--device", "cuda", **variables)
    return list(json.loads(report.read_text())["launches"])


def plan(model: str, *flags: object) -> Any:
    """Without NVRTC, which would only count the registers."""
    command = ["plan", BENCH / "models" / model, "--device", "cuda", "--json", *flags]
    return json.loads(nnc(*command, NNC_NVRTC="none"))


def compile_kernels(folder: Path, model: str, *flags: object) -> dict[str, str]:
    output = ["-o", folder / "sources", "--emit", "c", "--target", "cuda"]
    nnc(BENCH / "models" / model, *output, *flags)
    images = sorted((folder / "sources").glob("sm_*.bin"))  # the newest last; some hold only PTX
    return disassemble(*(image for image in images if image.read_bytes().startswith(b"\x7fELF")))


def by_triton(
    folder: Path, name: str, operand: str, result: str, **constants: object
) -> str | None:
    if not importlib.util.find_spec("triton"):
        return None
    import peer_triton

    (folder / "triton.cubin").write_bytes(peer_triton.cubin(name, operand, result, **constants))
    return disassemble(folder / "triton.cubin")[name]


def tile_of(launch: Any) -> list[int]:
    return [int(size) for size in re.findall(r"(\d+)×(\d+)×(\d+)", launch["schedule"])[0]]


def spilled(*kernels: str) -> Row:
    return Row("Instructions that spill", sum(text.count("STL") for text in kernels), most=0)


def issued(text: str) -> int:
    """Warp instructions for one head. Each sweep's blocks visit the tiles up to the diagonal.

    Every warp counts in every tile, but the branch that masks only counts on the diagonal.
    """
    blocks = STEPS // OWN_ROWS
    turns = sum((block + 1) * OWN_ROWS // TILE_ROWS for block in range(blocks))
    sweeps = loops(text, "HMMA|HGMMA")
    looped = sum(map(instructions, sweeps))
    stretches = re.split(r"^\.L_\w+:|(?<=BRA )", "".join(sweeps), flags=re.MULTILINE)
    masking = sum(instructions(one) for one in stretches if "-INF" in one and not tensor_flop(one))
    diagonal = blocks * OWN_ROWS // TILE_ROWS  # only these tiles have scores to mask
    outside = instructions(text) - looped
    return WARPS * (turns * (looped - masking) + diagonal * masking + blocks * outside)


def issued_by_triton(text: str) -> int:
    """The same for a kernel whose diagonal has a second, longer loop, or is unrolled."""
    blocks, tiles = STEPS // OWN_ROWS, OWN_ROWS // TILE_ROWS
    below, *diagonal = sorted(map(instructions, loops(text, "HMMA|HGMMA")))
    once = instructions(text) - below + (tiles - 1) * sum(diagonal)
    return WARPS * (sum(range(blocks)) * tiles * below + blocks * once)


def count_attention(folder: Path) -> Iterator[Row]:
    """8 × 12 causal heads of 64, over 1,024 steps. They are alike, so one stands for all."""
    flags = [*FLAGS, "--no-stream", "-Dheads=1"]
    kernels = compile_kernels(folder, "attention.nn", *flags)
    nnc(BENCH / "models/attention.nn", "-o", folder / "model.so", "--target", "cuda", *flags)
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
        multiplied = sum(2 * one["tensor_multiply_adds"] for one in found) / flop
        loaded, stored = (
            sum(one[way]["bytes"] for one in found) * HEADS / 1e6
            for way in ["global_loads", "global_stores"]
        )
        forward = name == "forward"
        peers = [
            by_triton(folder, one, "bf16", "fp32") for one in (["attention"] if forward else calls)
        ]
        theirs = sum(issued_by_triton(text) for text in peers if text) * MMA_FLOP / flop
        yield Row(f"I/F, {name}", per_flop, most=8 if forward else 10, triton=theirs or None)
        yield Row(f"Issued over useful FLOP, {name}", multiplied, most=1.15 if forward else None)
        yield Row(f"MB loaded, {name}", loaded, most=250 if forward else None)
        yield Row(f"MB stored, {name}", stored, most=None if forward else 80)
    yield spilled(*kernels.values())


def count_token(folder: Path) -> Iterator[Row]:
    """GPT-2 small, at position 1,024."""
    command = ["plan", BENCH / "models/decoder.nn", "--device", "cuda", "--stream", 1, "--batch", 1]
    launches = json.loads(nnc(*command, *FLAGS, "--json"))["launches"]
    attention = [one for one in launches if "attention" in one["schedule"]]
    weights = sum(one["bytes"] for one in launches if one not in attention)
    yield Row("Launches", len(launches), most=64)
    yield Row("MB read outside attention", weights / 1e6, most=250)
    yield Row("kB written to the caches", cache_bytes(folder) / 1e3, most=74)
    yield Row("Blocks in attention", min(one["grid"] for one in attention), least=96)
    yield Row("Bytes spilled", max(one["spill_bytes"] for one in launches), most=0)


def cache_bytes(folder: Path) -> int:
    """Layers are alike, so one stands for all twelve."""
    np.save(folder / "tokens.npy", np.zeros((1, 1, 1), np.int32))
    command = ["run", BENCH / "models/decoder.nn", "-Dlayers=1", "-Dvocabulary=8", *FLAGS]
    launches = simulate(folder, *command, "--stream", 1, "--input", folder / "tokens.npy")
    steps = [one for one in launches if one["name"].startswith("stream_step")]
    # The cache is written beside the projection after the attention, which stores one residual.
    return int(12 * (steps[2]["global_stores"]["bytes"] - 768 * 4))


def loop_rate(text: str) -> float:
    loop = main_loop(text)
    return instructions(loop) * MMA_FLOP / tensor_flop(loop)


def floor_over_issued(launch: Any, text: str, side: int) -> Row:
    """The plan's floor, over the time at the data sheet's peak of the products in the code."""
    turns = side**3 // int(np.prod(tile_of(launch)))
    flop = turns * WARPS * tensor_flop(main_loop(text))
    ratio = launch["floor_us"] / (1e6 * flop / PEAK_FLOP)
    return Row(f"Floor ({launch['floor_unit']}) over the code's", ratio, most=1.25, least=0.9)


def count_dense(folder: Path) -> Iterator[Row]:
    """4096 × 4096 × 4096, without cuBLAS."""
    flags = [*FLAGS, "--blas", "off"]
    kernels = compile_kernels(folder, "dense.nn", *flags, "--arch", "sm_80")
    launches = plan("dense.nn", *flags, "--batch", 4096)["launches"]
    product = next(one for one in launches if "GEMM" in one["schedule"])
    rows, columns, _ = tile_of(product)
    peer = by_triton(folder, "dense", "bf16", "fp32", TILE=(128, 256, 64))
    text = kernels[product["symbol"]]
    yield Row(
        "I/F of the loop", loop_rate(text), most=1.5, triton=loop_rate(peer) if peer else None
    )
    yield Row("Roles that set their registers", text.count("USETMAXREG"), least=2)
    yield Row("FLOP for each byte loaded", rows * columns / (rows + columns), least=64)
    yield Row("Launches that add partial sums", len(launches) - 1 - launches.index(product), most=0)
    yield floor_over_issued(product, text, 4096)
    portable = min(loop_rate(one) for one in kernels.values() if "HMMA" in one)
    yield Row("I/F of the portable loop, by mma.sync", portable)
    yield spilled(*kernels.values())


def ffma_rate(text: str, products: int) -> float:
    """A turn has that many FFMA. If its text has fewer, they are in a loop of their own."""
    loop = main_loop(text)
    inner = loops(loop.partition("\n")[2], "FFMA")
    repeats = products // loop.count("FFMA") - 1
    return (instructions(loop) + repeats * sum(map(instructions, inner))) / products


def count_f32(folder: Path) -> Iterator[Row]:
    """The same product in f32."""
    flags = ["--arch", "sm_90", "--blas", "off"]
    kernels = compile_kernels(folder, "dense.nn", *flags)
    (product,) = plan("dense.nn", *flags, "--batch", 4096)["launches"]
    own = ffma_rate(kernels[product["symbol"]], int(np.prod(tile_of(product))) // (32 * WARPS))
    peer = by_triton(folder, "dense", "fp32", "fp32", TILE=(128, 128, 16))
    yield Row(
        "Instructions for each FFMA", own, 1.15, triton=ffma_rate(peer, 1024) if peer else None
    )
    yield spilled(*kernels.values())


def product_rate(text: str, depth: int, area: int) -> float:
    count, flop = issued_by_product(text, depth, area // (32 * WARPS))
    return count * MMA_FLOP / flop


def count_convolutions(folder: Path) -> Iterator[Row]:
    """ResNet-18's 3 × 3 at batch 64: the worst of each group of layers, without its strided one."""
    kernels = compile_kernels(folder, "resnet18.nn", *FLAGS)
    launches = plan("resnet18.nn", *FLAGS, "--batch", 64)["launches"]
    for group, channels, side, most in [("layer1", 64, 56, 5), ("layer2", 128, 28, 3)]:
        flop = 2 * 64 * side**2 * 9 * channels**2
        found = [one for one in launches if one["name"].startswith(group) and one["flops"] >= flop]
        own = max(
            product_rate(kernels[one["symbol"]], 9 * channels, int(np.prod(tile_of(one)[:2])))
            for one in found
        )
        peer = by_triton(folder, "convolution", "bf16", "bf16", CHANNELS=channels, SIDE=side)
        theirs = product_rate(peer, 9 * channels, 128 * channels) if peer else None
        yield Row(f"I/F, {channels} channels", own, most, triton=theirs)
    yield spilled(*kernels.values())


def run_once(folder: Path, model: str, *shape: int) -> Any:
    """The launch with the most instructions."""
    np.save(folder / "x.npy", np.ones(shape, np.float32))
    command = ["run", BENCH / "models" / model, *FLAGS, "--batch", shape[0]]
    launches = simulate(folder, *command, "--input", folder / "x.npy", "--output", folder / "y.npy")
    return max(launches, key=lambda one: sum(one["instructions"].values()))


def count_mlp(folder: Path) -> Iterator[Row]:
    """At batch 2²⁰. A warp goes round its loop once for 16 samples."""
    batch, first, others = 1 << 20, 64 * 64, 64 * (2 * 64 + 16)
    kernels = compile_kernels(folder, "mlp.nn", *FLAGS)

    def rate(launch: Any, weights: int) -> float:
        text = kernels[launch["symbol"]]
        looped = instructions(main_loop(text))
        count = batch // 16 * looped + launch["grid"] * WARPS * (instructions(text) - looped)
        return float(count * MMA_FLOP / (2 * batch * weights))

    (launch,) = plan("mlp.nn", *FLAGS, "--batch", batch)["launches"]
    peer = by_triton(folder, "mlp", "bf16", "fp32", ROWS=128)
    theirs = instructions(peer) * WARPS * MMA_FLOP / (2 * 128 * (first + others)) if peer else None
    yield Row("I/F", rate(launch, first + others), most=8, triton=theirs)
    step = plan("mlp.nn", *FLAGS, "--batch", batch, "--train")
    yield Row("I/F, with the loss and gradients", rate(step["launches"][0], 2 * first + 3 * others))
    yield Row("MB of workspace in training", step["workspace_bytes"] / 1e6)
    yield spilled(*kernels.values())


def count_lstm(folder: Path) -> Iterator[Row]:
    """At batch 64."""
    barriers = []
    for steps in (2, 3):
        launch = run_once(folder, "lstm.nn", 64, steps, 32)
        barriers.append(launch["instructions"]["barrier"] / (launch["grid"][0] * WARPS))
    yield Row("Barriers a step", barriers[1] - barriers[0], most=2)


WORKLOADS = {
    "attention": count_attention,
    "token": count_token,
    "dense": count_dense,
    "f32": count_f32,
    "convolutions": count_convolutions,
    "mlp": count_mlp,
    "lstm": count_lstm,
}


def table_row(workload: str, row: Row) -> str:
    bounds = [("at least", row.least), ("at most", row.most)]
    target = ", ".join(f"{word} {bound:g}" for word, bound in bounds if bound is not None)
    verdict = "" if row.meets_target() else ": **missed**"
    triton = "" if row.triton is None else f"{row.triton:.3g}"
    return f"| {workload} | {row.count} | {row.value:.3g} | {target}{verdict} | {triton} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; otherwise all")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]}")
    print("| Workload | Count | nnc | Target | Triton |\n" + "|---" * 5 + "|")
    for name in options.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            for row in WORKLOADS[name](Path(folder)):
                print(table_row(name, row), flush=True)


if __name__ == "__main__":
    main()
