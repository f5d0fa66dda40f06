"""Counts what the CUDA code of the workloads does, without a GPU.

Launches, registers, spills and bytes come from `nnc plan`, for sm_80 and sm_90. Sector use and
bank conflicts come from running the same source once on the simulated driver. Nothing is timed.
"""

import argparse
import json
import os
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workloads import WORKLOADS, Workload

BENCH = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("NNC_BUILD", BENCH.parent / "build")).resolve()
SECTOR_BYTES = 32


@dataclass
class Counts:
    workload: str
    launches: int
    registers: int
    spill_bytes: int
    moved_bytes: int  # each buffer once for each launch that uses it
    simulated_batch: int
    simulated_launches: int
    sector_use: float
    conflicts: float  # extra passes over the banks, for each pass that is needed
    tensor_instructions: int
    modelled_microseconds: float
    ungrouped_microseconds: float  # modelled too, with a launch for each stage


def nnc(*arguments: object, **variables: str) -> str:
    environment = os.environ | variables
    command = [str(BUILD / "nnc"), *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def batch_axis(workload: Workload) -> int:
    return 1 if workload.loss == "members" else 0


def source(workload: Workload) -> Path:
    return BENCH / "models" / f"{workload.model}.nn"


def plan(workload: Workload, precision: str, *more: str, **variables: str) -> Any:
    flags = ["--batch", workload.input[1][batch_axis(workload)], "--precision", precision]
    flags += ["--train"] if workload.loss else []
    flags += ["--time", workload.input[1][1]] if workload.model in ("stem", "lstm") else []
    flags += ["--device", "cuda", "--json", *more]
    return json.loads(nnc("plan", source(workload), *flags, **variables))


def simulate(workload: Workload, precision: str, batch: int, folder: Path) -> list[Any]:
    """The launches of one call, without those that prepare the weights or evaluate them."""
    library, report = folder / "model.so", folder / "report.json"
    flags = ["--target", "cuda", "--arch", "sm_90", "--precision", precision]
    nnc(source(workload), "-o", library, *flags, *([] if workload.loss else ["--no-train"]))
    command: list[object] = ["train" if workload.loss else "run", library, "--device", "cuda"]
    for name, array in workload.data().items():
        np.save(folder / f"{name}.npy", array.take(range(batch), batch_axis(workload)))
        command += ["--data" if workload.loss else "--input", f"{name}={folder / name}.npy"]
    if workload.loss:
        command += ["--epochs", 1, "--batch", batch, "-o", folder / "weights.safetensors"]
    nnc(*command, LD_LIBRARY_PATH=str(BUILD / "gpusim"), NNC_GPUSIM_REPORT=str(report))
    launches = json.loads(report.read_text())["launches"]
    while not workload.loss and launches[0]["name"].startswith("prepare"):
        launches.pop(0)
    while workload.loss and not launches[0]["name"].startswith(("gradient", "step")):
        launches.pop(0)
    while workload.loss and not launches[-1]["name"].startswith(("update", "step")):
        launches.pop()
    return list(launches)


def count(workload: Workload, precision: str, largest_batch: int) -> Counts:
    planned = plan(workload, precision)
    ungrouped = plan(workload, precision, "--skip-pass", "group", NNC_NVRTC="none")
    batch = min(workload.input[1][batch_axis(workload)], largest_batch)
    with tempfile.TemporaryDirectory() as folder:
        launches = simulate(workload, precision, batch, Path(folder))

    def traffic(field: str) -> int:
        return sum(one["global_loads"][field] + one["global_stores"][field] for one in launches)

    conflicts = sum(one["bank_conflicts"] for one in launches)
    passes = sum(one["shared_transactions"] for one in launches)
    return Counts(
        workload=workload.name,
        launches=planned["launch_count"],
        registers=max(one["registers"] for one in planned["launches"]),
        spill_bytes=max(one["spill_bytes"] for one in planned["launches"]),
        moved_bytes=planned["bytes"],
        simulated_batch=batch,
        simulated_launches=len(launches),
        sector_use=traffic("bytes") / (SECTOR_BYTES * traffic("sectors")),
        conflicts=conflicts / max(passes - conflicts, 1),
        tensor_instructions=sum(one["instructions"]["mma"] for one in launches),
        modelled_microseconds=planned["modelled_us"],
        ungrouped_microseconds=ungrouped["modelled_us"],
    )


def table_row(counts: Counts) -> str:
    return (
        f"| {counts.workload} | {counts.launches} | {counts.registers} | {counts.spill_bytes} "
        f"| {counts.moved_bytes / 1e6:.2f} | {counts.simulated_batch} | {counts.sector_use:.1%} "
        f"| {counts.conflicts:.1%} | {counts.modelled_microseconds:.0f} "
        f"| {counts.ungrouped_microseconds:.0f} |"
    )


def main() -> None:
    known = {workload.name: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(known)}; otherwise all")
    parser.add_argument("--precision", default="f32", choices=["f32", "tf32", "bf16", "f16"])
    parser.add_argument("--largest-batch", type=int, default=4096, help="to simulate")
    parser.add_argument("--json", action="store_true", help="print a line for each workload")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in known]:
        parser.error(f"no workload is called {unknown[0]}")

    if not options.json:
        print(
            "| Workload | Launches | Registers | Spills | MB | Batch | Sector use | Conflicts "
            "| Modelled µs | Ungrouped, modelled µs |"
        )
        print("|---" * 10 + "|")
    for name in options.workloads or known:
        counts = count(known[name], options.precision, options.largest_batch)
        print(json.dumps(asdict(counts)) if options.json else table_row(counts), flush=True)


if __name__ == "__main__":
    main()
