"""Draws the tutorial's pictures: python3 draw_shapes.py FOLDER

FOLDER/train and FOLDER/test get a subfolder each of circles, squares and triangles. FOLDER/masks
has the same files again, in white on black. It needs nothing but Python.
"""

import math
import random
import struct
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

SIDE = 48
COUNTS = {"train": 200, "test": 40}  # of each shape
# Half of the width at the height y, for a shape that lies between -1 and 1.
SHAPES: dict[str, Callable[[float], float]] = {
    "circle": lambda y: math.sqrt(max(0, 1 - y * y)),
    "square": lambda y: 0.85 if abs(y) < 0.85 else 0,
    "triangle": lambda y: (y + 1) / 2 if abs(y) < 1 else 0,
}


def save_png(path: Path, rows: list[bytes]) -> None:
    """Each pixel is three bytes: red, green and blue."""
    header = struct.pack(">IIBB3x", SIDE, SIDE, 8, 2)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    file = b"\x89PNG\r\n\x1a\n"
    for chunk in b"IHDR" + header, b"IDAT" + pixels, b"IEND":
        file += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file)


def outline(shape: str) -> list[range]:
    """The pixels that the shape covers in each row, at a random size and place."""
    radius = random.uniform(0.2, 0.35) * SIDE
    across, down = (random.uniform(radius, SIDE - radius) for _ in range(2))
    halves = [radius * SHAPES[shape]((y - down) / radius) for y in range(SIDE)]
    return [range(math.ceil(across - half), math.ceil(across + half)) for half in halves]


def paint(covered: list[range], ink: bytes, paper: bytes) -> list[bytes]:
    return [paper * row.start + ink * len(row) + paper * (SIDE - row.stop) for row in covered]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    if folder.exists():
        sys.exit(f"{folder} exists already; name a new folder")
    random.seed(0)
    for part, count in COUNTS.items():
        for shape in SHAPES:
            for number in range(count):
                name, covered = f"{part}/{shape}/{number:03}.png", outline(shape)
                ink, paper = (bytes(random.choices(range(low, low + 128), k=3)) for low in (128, 0))
                save_png(folder / name, paint(covered, ink, paper))
                save_png(folder / "masks" / name, paint(covered, b"\xff" * 3, b"\0" * 3))


if __name__ == "__main__":
    main()
