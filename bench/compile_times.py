"""Times the compiler with an empty cache, and again with the cache that this leaves.

Times are the processor's, the tools included, and the least of the rounds.
"""

import argparse
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
NNC = Path(os.environ.get("NNC_BUILD", BENCH.parent / "build")).resolve() / "nnc"
CASES = {
    "mlp": [],
    "stem": [],
    "unet": [],
    "deep_mlp": [],
    "deep_transformer": ["--target", "cpu"],
}


@dataclass(order=True)
class Cost:
    seconds: float
    megabytes: float  # resident, in the largest process


def measure(compiler: Path, case: str, folder: Path) -> Cost:
    source = BENCH / "models" / f"{case}.nn"
    command: list[str | Path] = [compiler, source, *CASES[case], "-o", folder / "model.so"]
    process = subprocess.Popen(command, env=os.environ | {"XDG_CACHE_HOME": str(folder)})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{compiler} failed on {source}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def table_row(case: str, other: Path | None, rounds: int) -> str:
    fresh, again, others = [], [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            fresh.append(measure(NNC, case, Path(folder)))
            again.append(measure(NNC, case, Path(folder)))
        if other:
            with tempfile.TemporaryDirectory() as folder:
                others.append(measure(other, case, Path(folder)))
    first, second = min(fresh), min(again)
    cells = [" ".join([case, *CASES[case]]), f"{first.seconds:.1f} s, {first.megabytes:.0f} MB"]
    cells.append(f"{second.seconds:.2f} s")
    if others:
        peer = min(others)
        cells.append(f"{peer.seconds:.1f} s, {peer.megabytes:.0f} MB")
        cells += [f"{cost.seconds / peer.seconds:.2f}" for cost in (first, second)]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="MODEL", help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--beside", type=Path, metavar="NNC", help="another build to compare with")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    headings = ["Model", "Empty cache", "Again"]
    if arguments.beside:
        headings += ["The other", "Ratio", "Ratio, again"]
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for case in arguments.cases or CASES:
        print(table_row(case, arguments.beside, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
