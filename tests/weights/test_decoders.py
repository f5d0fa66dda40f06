"""models/gpt2.nn and models/llama.nn, at tiny sizes, on files of the published forms."""

import numpy as np
import pytest
from decoders import VOCABULARY, Gpt2, Llama
from safetensors.numpy import save_file

TOKENS = np.random.default_rng(1).integers(0, VOCABULARY, (2, 7, 1), "i4")


@pytest.fixture(params=[Gpt2, Llama], ids=["gpt2", "llama"])
def decoder(request, nnc):
    decoder = request.param()
    save_file(decoder.published, nnc.folder / "model.safetensors")
    return decoder


def test_logits(decoder, compile_model):
    model = compile_model(decoder.source, *decoder.flags)
    for flags in [], ["--stream", 1]:
        logits = model.run({"tokens": TOKENS}, "--weights", "model.safetensors", *flags)
        np.testing.assert_allclose(logits, decoder.logits(TOKENS), atol=1e-5)
