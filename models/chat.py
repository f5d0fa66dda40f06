"""Chats with SmolLM2-135M-Instruct, through models/llama.nn and the published tokenizer.

    python models/chat.py FOLDER

The folder holds model.safetensors and tokenizer.json. This needs the packages nnc and tokenizers.
"""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import nnc


def reply(model: nnc.Model, prompt: list[int], end: int, most: int) -> Iterator[int]:
    """The stream remembers the conversation, so it takes only what is new."""
    logits = model.stream(np.array(prompt, np.int32).reshape(1, -1, 1))
    for _ in range(most):
        token = int(logits[0, -1].argmax())
        if token == end:
            return
        yield token
        logits = model.stream(np.full((1, 1, 1), token, np.int32))


def chat(model: nnc.Model, tokenizer: Tokenizer, most: int) -> None:
    model.reset()
    end, closing = tokenizer.token_to_id("<|im_end|>"), ""
    while True:
        turn = f"{closing}<|im_start|>user\n{input('> ')}<|im_end|>\n<|im_start|>assistant\n"
        tokens, shown = [], ""
        for token in reply(model, tokenizer.encode(turn, add_special_tokens=False).ids, end, most):
            tokens.append(token)
            text = tokenizer.decode(tokens).rstrip("\ufffd")  # a character may take several tokens
            print(text[len(shown) :], end="", flush=True)
            shown = text
        print()
        closing = "<|im_end|>\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=256, help="the most in one reply")
    options, flags = parser.parse_known_args()  # the others are for nnc, such as -Dlayers=32
    try:
        source, weights = Path(__file__).with_name("llama.nn"), options.folder / "model.safetensors"
        model = nnc.compile(source, weights=weights, flags=flags)
        with contextlib.suppress(EOFError, KeyboardInterrupt):
            chat(model, Tokenizer.from_file(str(options.folder / "tokenizer.json")), options.tokens)
    except nnc.Error as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
