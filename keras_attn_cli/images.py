"""The flags that name images, and reading them."""

import re
import zipfile
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo

DATA_HELP = "A folder with a subfolder for each class, or a .npz with images and labels."
ImageSize = Annotated[str | None, Option(help="What images are resized to: 224, or 160x224.")]


def parse_size(size: str | None) -> list[int] | None:
    if size is not None and not re.fullmatch(r"\d+(x\d+)?", size):
        raise ValueError(f"--image-size takes a side or HEIGHTxWIDTH, such as 160x224: {size!r}.")
    return None if size is None else [int(side) for side in size.split("x")]


def read_images(data: Path | None, dataset: str | None, split: str) -> Any:
    """The `zoo.LabelledImages` that the flags name."""
    if (data is None) == (dataset is None):
        raise ValueError("Give --data or --dataset, but not both.")
    options.require_files(data)
    reader = import_zoo().LabelledImages
    if data is None:
        return reader.from_tfds(dataset, split)
    return reader.from_folder(data) if data.is_dir() else reader.from_arrays(*_arrays(data))


def _arrays(path: Path) -> tuple[Any, ...]:
    import numpy as np

    try:
        with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as arrays:
            names = arrays["names"].tolist() if "names" in arrays else None
            return arrays["images"], arrays["labels"], names
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} must be a folder, or a .npz with the arrays images and labels ({error})."
        ) from None
