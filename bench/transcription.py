"""Holds models/whisper.nn, with openai/whisper-tiny as published, to transformers' tokens."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "models")]
os.environ.setdefault("NNC_COMPILER", str(ROOT / "build/nnc"))

import torch  # noqa: E402
import transformers  # noqa: E402
from huggingface_hub import snapshot_download  # noqa: E402
from transcribe import RATE, read_speech, transcribe  # noqa: E402

import nnc  # noqa: E402

REPOSITORY = "openai/whisper-tiny"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="an English sentence, at 16 kHz")
    speech = read_speech(parser.parse_args().speech)
    folder = Path(snapshot_download(REPOSITORY, allow_patterns=["model.safetensors", "*.json"]))
    settings = json.loads((folder / "generation_config.json").read_bytes())

    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    peer = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    source, weights = ROOT / "models/whisper.nn", folder / "model.safetensors"
    model = nnc.compile(source, weights=weights, device="cpu", threads=1)

    def with_transformers() -> list[int]:
        features = processor(speech, sampling_rate=RATE, return_tensors="pt").input_features
        tokens: list[int] = peer.generate(features, language="en", task="transcribe")[0].tolist()
        return tokens

    ways: dict[str, Callable[[], list[int]]] = {
        "transformers": with_transformers,
        "nnc": lambda: transcribe(model, speech, settings, "en"),
    }
    results = []
    for name, way in ways.items():
        way()
        start = time.process_time()
        results.append(way())
        print(f"{name:<14}{time.process_time() - start:.2f} s {processor.decode(results[-1])}")
    if results[0] != results[1]:
        raise SystemExit(f"bench: the tokens differ: {results}")
    print(f"All {len(results[0])} tokens are the same.")


if __name__ == "__main__":
    main()
