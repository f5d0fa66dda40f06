"""Writes and reads PNG and WAV files by their specifications, apart from nnc's libraries."""

import struct
import zlib

import numpy as np

COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channels


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def exif(orientation):
    return b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)


def png(pixels, palette=None, orientation=None, size=None):
    """From [height, width] or [height, width, channels] of bool, uint16 or else 8 bits."""
    pixels = np.atleast_3d(np.asarray(pixels))
    height, width, channels = pixels.shape
    depth = {"bool": 1, "uint16": 16}.get(pixels.dtype.name, 8)
    rows = pixels.reshape(height, -1)
    rows = np.packbits(rows, axis=1) if depth == 1 else rows.astype(f">u{depth // 8}")
    colour = COLOUR_TYPES[channels] if palette is None else 3
    parts = [chunk(b"IHDR", struct.pack(">IIBBxxx", *(size or (width, height)), depth, colour))]
    if palette is not None:
        parts.append(chunk(b"PLTE", np.uint8(palette).tobytes()))
    if orientation:
        parts.append(chunk(b"eXIf", exif(orientation)))
    parts.append(chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))))
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts) + chunk(b"IEND", b"")


def paeth(left, above, corner):
    return min([left, above, corner], key=lambda guess: abs(left + above - corner - guess))


def read_png(path):
    """As [height, width, channels], from a file of 8 bits without a palette."""
    data, place, packed = path.read_bytes(), 8, b""
    width, height, _, colour = struct.unpack(">IIBB", data[16:26])
    while place < len(data):
        length, kind = struct.unpack_from(">I4s", data, place)
        packed += data[place + 8 : place + 8 + length] if kind == b"IDAT" else b""
        place += length + 12
    channels = next(count for count, kind in COLOUR_TYPES.items() if kind == colour)
    rows = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(height, -1).astype(int)
    pixels = np.zeros((height + 1, width + 1, channels), int)
    for y, x, c in np.ndindex(height, width, channels):
        left, above, corner = pixels[y + 1, x, c], pixels[y, x + 1, c], pixels[y, x, c]
        guesses = [0, left, above, (left + above) // 2, paeth(left, above, corner)]
        pixels[y + 1, x + 1, c] = (rows[y, 1 + x * channels + c] + guesses[rows[y, 0]]) % 256
    return pixels[1:, 1:]


def wav(frames, rate=8000):
    """From [length] or [length, channels] of uint8, int16, int32 or float32."""
    frames = np.asarray(frames)
    channels, width = frames[0].size, frames.itemsize
    encoding = 3 if frames.dtype.kind == "f" else 1
    fields = encoding, channels, rate, rate * channels * width, channels * width, 8 * width
    body = b"WAVEfmt " + struct.pack("<IHHIIHH", 16, *fields)
    body += b"data" + struct.pack("<I", frames.nbytes) + frames.tobytes()
    return b"RIFF" + struct.pack("<I", len(body)) + body


def write_classes(nnc, folder, names=("cat", "dog"), count=6, size=(8, 8), seed=0):
    """Noisy grey pictures whose brightness tells their class. Returns them with their labels."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(names)), count)
    pictures = random.integers(0, 60, (len(labels), *size)) + 90 * labels[:, None, None]
    for number, (picture, label) in enumerate(zip(pictures, labels, strict=True)):
        nnc.write(f"{folder}/{names[label]}/{number:03}.png", png(picture))
    return pictures[:, None], labels
