"""Published checkpoints cut to their first block, for code that only has to run."""

import functools
import json
import re
import shutil

from huggingface_hub import snapshot_download
from safetensors import safe_open
from safetensors.numpy import save_file

_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_decoder_layers")
_LATER_BLOCK = re.compile(r"\b(layers?|h|block)\.[1-9]")


@functools.cache
def checkpoint(name, root):
    files = ["*.json", "*.txt", "*.model", "model.safetensors"]
    source, folder = snapshot_download(name, allow_patterns=files), root / name
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((folder / "config.json").read_text())
    config |= {depth: 1 for depth in _DEPTHS if depth in config}
    (folder / "config.json").write_text(json.dumps(config))
    with safe_open(f"{source}/model.safetensors", "numpy") as file:
        kept = {x: file.get_tensor(x) for x in file.keys() if not _LATER_BLOCK.search(x)}  # noqa: SIM118
    save_file(kept, folder / "model.safetensors")
    return folder
