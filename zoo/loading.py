"""`zoo.load`."""

import zipfile
from pathlib import Path
from typing import Any

import keras

from zoo.errors import InputError
from zoo.files import PathLike
from zoo.model import ZooModel


def load(name: PathLike) -> Any:
    """Loads a zoo model, with its vocabulary and training state, from a `.keras` file.

    >>> zoo.load("en-de.keras").translate("A dog runs.")  # doctest: +SKIP
    'Ein Hund rennt.'
    """
    path = Path(name)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .keras file. Was it cut off while being copied?")
    try:
        model = keras.saving.load_model(path)
    except (zipfile.BadZipFile, OSError, KeyError, TypeError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"{path} is damaged, or from a newer release: {reason:.200}") from error
    if not isinstance(model, ZooModel):
        raise InputError(f"{path} is not a zoo model. Open it with `keras.saving.load_model`.")
    return model
