"""CTranslate2. Its translator sorts whole lists by length, and its encoder skips padding."""

import os
import subprocess
import sys
from pathlib import Path

import ctranslate2
import huggingface_hub
import numpy as np
import tokenizers

from benchmarks import engines as e

_SETTINGS = {"compute_type": "float32", "intra_threads": os.cpu_count()}


def translate(texts, beam_size, batch_size, at_once=1):
    settings = {**_SETTINGS, "inter_threads": at_once, "intra_threads": os.cpu_count() // at_once}
    model, tokenizer = ctranslate2.Translator(_converted(e.T5), **settings), _tokenizer(e.T5)

    def run():
        sources = [one.tokens for one in tokenizer.encode_batch([e.PREFIX + t for t in texts])]
        found = model.translate_batch(sources, beam_size=beam_size, max_batch_size=batch_size)
        return [tokenizer.decode([*map(tokenizer.token_to_id, f.hypotheses[0])]) for f in found]

    return run


def forced(sources, beam_size):
    model, tokenizer = ctranslate2.Translator(_converted(e.T5), **_SETTINGS), _tokenizer(e.T5)
    tokens = [[*map(tokenizer.id_to_token, ids)] for ids in sources]
    lengths = dict.fromkeys(("min_decoding_length", "max_decoding_length"), e.FORCED_STEPS)
    return lambda: [
        [*map(tokenizer.token_to_id, found.hypotheses[0])]
        for found in model.translate_batch(tokens, beam_size=beam_size, **lengths)
    ]


def embed(texts):
    model, tokenizer = ctranslate2.Encoder(_converted(e.BERT), **_SETTINGS), _tokenizer(e.BERT)

    def run():
        vectors = []
        for some in e.in_batches([one.ids for one in tokenizer.encode_batch(texts)], 32):
            hidden = np.array(model.forward_batch(some).last_hidden_state)
            vectors += [row[: len(ids)].mean(0) for row, ids in zip(hidden, some, strict=True)]
        return np.array(vectors)

    return run


def _tokenizer(name):
    return tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(name, "tokenizer.json"))


def _converted(name):
    """In another process, so that the converter's memory is not counted."""
    folder = Path.home() / ".cache/keras_attn/ctranslate2" / name
    if not (folder / "model.bin").exists():
        command = [sys.executable, "-m", "ctranslate2.converters.transformers", "--force"]
        subprocess.run([*command, "--model", name, "--output_dir", folder], check=True)
    return str(folder)
