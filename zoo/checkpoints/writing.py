"""Writing a checkpoint folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from zoo.checkpoints.tensors import Tensors
from zoo.errors import InputError
from zoo.files import PathLike, replacing

# If another checkpoint left these behind, they would be read as part of the new one.
_OPTIONAL = ("modules.json", "added_tokens.json", "special_tokens_map.json", "tokenizer.json")


def write_checkpoint(folder: PathLike, files: Mapping[str, Any], tensors: Tensors) -> None:
    """A file's content is bytes, or else is written as JSON."""
    for name in _OPTIONAL:
        if name not in files and Path(folder, name).exists():
            raise InputError(f"{folder} has a {name} that would not fit. Choose a new folder.")
    weights = safetensors.numpy.save({name: tensors[name]() for name in tensors}, {"format": "pt"})
    # The weights go first: if the disk is full, the previous checkpoint stays whole.
    for name, content in {"model.safetensors": weights, **files}.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(Path(folder, name)) as partial:
            is_raw = isinstance(content, bytes)
            partial.write_bytes(content if is_raw else json.dumps(content, indent=2).encode())
