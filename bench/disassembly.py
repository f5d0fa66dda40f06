"""Reads the kernels of a cubin, and finds their loops."""

import importlib.metadata
import re
import subprocess
from pathlib import Path

MMA_FLOP = 4096  # of one bf16 mma.sync


def disassemble(*cubins: Path) -> dict[str, str]:
    """The text of each kernel, by its name."""
    files = importlib.metadata.files("nvidia-cuda-nvdisasm") or []
    tool = next(file.locate() for file in files if file.name == "nvdisasm")
    kernels: dict[str, str] = {}
    for cubin in cubins:
        text = subprocess.check_output([str(tool), "--print-code", str(cubin)], text=True)
        pieces = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
        kernels |= zip(pieces[1::2], pieces[2::2], strict=True)
    return kernels


def instructions(text: str) -> int:
    return len(re.findall(r"^\s+/\*[0-9a-f]{4,}\*/", text, flags=re.MULTILINE))


def loops(text: str, holding: str) -> list[str]:
    """The outermost loops that hold such an instruction."""
    if "EXIT" in text:  # a wait's retries lie after it, and jump back
        text = text[: text.index("\n.L_", text.rindex("EXIT"))]
    labels = {found[1]: found.start() for found in re.finditer(r"^(\.L_\w+):", text, re.MULTILINE)}
    jumps = [
        (labels[found[1]], found.end())
        for found in re.finditer(r"BRA\b.*`\((\.L_\w+)\)", text)
        if labels.get(found[1], len(text)) < found.start()
    ]
    spans: list[tuple[int, int]] = []
    for start, end in sorted(jumps, key=lambda jump: (jump[0], -jump[1])):
        if re.search(holding, text[start:end]) and not (spans and start < spans[-1][1]):
            spans.append((start, end))
    return [text[start:end] for start, end in spans]


def tensor_flop(text: str) -> int:
    """What a warp's pass over the text gives the tensor cores, in 16 bits. Four share a wgmma."""
    widths = re.findall(r"HGMMA\.64x(\d+)x16", text)
    return MMA_FLOP * text.count("HMMA.16816") + sum(2 * 16 * int(n) * 16 for n in widths)


def main_loop(text: str) -> str:
    """Over the depth. In a persistent grid, that is inside the loop over the tiles."""
    loop = max(loops(text, "HMMA|HGMMA|FFMA"), key=lambda loop: (tensor_flop(loop), len(loop)))
    return next(iter(loops(loop.partition("\n")[2], "HGMMA")), loop)


def issued_by_product(text: str, depth: int, sums: int) -> tuple[int, int]:
    """The instructions and tensor FLOP of a warp that sums to that depth, `sums` in each thread.

    Both sides of every branch count, and a loop that starts the first copies counts four times.
    """
    flop = 2 * 32 * sums * depth
    if tensor_flop(text) == flop:  # it is all unrolled
        return instructions(text), flop
    loop = main_loop(text)
    rest = text.replace(loop, "")
    starting = sum(map(instructions, loops(rest, "LDGSTS|UTMALDG")))
    return flop // tensor_flop(loop) * instructions(loop) + instructions(rest) + 3 * starting, flop
