"""Writes down up to 30 seconds of speech, through models/whisper.nn and the published tokenizer.

    python models/transcribe.py FOLDER SPEECH.wav

The folder holds model.safetensors, generation_config.json and tokenizer.json. This needs the
packages nnc, soundfile and tokenizers.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import nnc

RATE = 16000


def transcribe(
    model: nnc.Model, speech: NDArray[np.float32], settings: dict[str, Any], language: str
) -> list[int]:
    """The likeliest token, again and again. `settings` is what generation_config.json holds."""
    sound = np.zeros((1, int(model.tensors["sound"].shape[1]), 1), np.float32)
    if len(speech) > sound.size:
        raise ValueError(f"the speech is longer than {sound.size / RATE:g} seconds")
    sound[0, : len(speech), 0] = speech
    memory = model.entry("encode")(sound)

    if f"<|{language}|>" not in settings["lang_to_id"]:
        raise ValueError(f"the model does not know the language '{language}'")
    chunk = [
        settings["decoder_start_token_id"],
        settings["lang_to_id"][f"<|{language}|>"],
        settings["task_to_id"]["transcribe"],
        settings["no_timestamps_token_id"],
    ]
    tokens: list[int] = []
    model.reset(time=len(chunk))
    while model.position() + len(chunk) < settings["max_length"]:
        logits = model.stream(memory, np.array(chunk, np.int32).reshape(1, -1, 1))[0, -1]
        logits[settings["suppress_tokens"]] = -np.inf
        if not tokens:
            logits[settings["begin_suppress_tokens"]] = -np.inf
        chunk = [int(logits.argmax())]
        if chunk == [settings["eos_token_id"]]:
            break
        tokens += chunk
    return tokens


def read_speech(path: Path) -> NDArray[np.float32]:
    import soundfile

    channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    if rate != RATE:
        raise ValueError(f"{path} has {rate} samples a second, but Whisper needs {RATE}")
    speech: NDArray[np.float32] = channels.mean(axis=1)
    return speech


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--language", default="en")
    options, flags = parser.parse_known_args()  # the others are for nnc, such as -Dlayers=6
    try:
        speech = read_speech(options.speech)
        settings = json.loads((options.folder / "generation_config.json").read_bytes())
        source = Path(__file__).with_name("whisper.nn")
        model = nnc.compile(source, weights=options.folder / "model.safetensors", flags=flags)
        tokens = transcribe(model, speech, settings, options.language)
        print(Tokenizer.from_file(str(options.folder / "tokenizer.json")).decode(tokens).strip())
    except (nnc.Error, OSError, RuntimeError, ValueError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
