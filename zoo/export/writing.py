"""An export is written aside and checked, and only then takes its place."""

import contextlib
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import DataWarning, InputError

_TOLERANCE = 1e-4
_SUFFIXES = {"onnx": ".onnx", "litert": ".tflite"}
_SEARCH = ("prefix", "beam_size", "length_penalty", "max_length")
_SAVEDMODEL = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def write(model: Any, path: Path, format: str, options: dict[str, Any]) -> float:
    """Returns the largest difference that the check has found."""
    for name in sorted(options.keys() - set(_SEARCH if model.tasks[0] == "translate" else ())):
        raise InputError(f"`{name}` does not apply to the export of this model.")
    _require_free(path, format)
    with _aside(path) as partial, warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # They would be about the check's own texts.
        if format == "savedmodel":
            comparisons = _savedmodel().write(model, partial, options)
        else:
            from zoo.export import portable

            comparisons = portable.write(model, partial, format)
        return _largest_difference(comparisons)


def _savedmodel() -> Any:
    try:
        from zoo.export import savedmodel
    except ImportError as error:
        raise InputError(
            f"A SavedModel needs tensorflow-text, of TensorFlow's own version ({error}). It has "
            "no build for Windows."
        ) from error
    return savedmodel


def _require_free(path: Path, format: str) -> None:
    if format in _SUFFIXES:
        if path.is_dir() or path.suffix != _SUFFIXES[format]:
            raise InputError(f"The {format} file must end in {_SUFFIXES[format]}, unlike {path}.")
    elif path.suffix in (*_SUFFIXES.values(), ".keras") or path.is_file():
        raise InputError(f"A SavedModel is a folder, but {path} names a file.")
    elif path.is_dir() and not {child.name for child in path.iterdir()} <= _SAVEDMODEL:
        raise InputError(f"{path} holds other files than a SavedModel's. Choose a new folder.")


@contextlib.contextmanager
def _aside(path: Path) -> Iterator[Path]:
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    try:
        yield folder / path.name
        if target.is_dir():
            target.rename(folder / ".previous")
        (folder / path.name).replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _largest_difference(comparisons: Iterable[tuple[str, Any, Any]]) -> float:
    largest = 0.0
    for name, found, expected in comparisons:
        found, expected = np.asarray(found), np.asarray(expected)
        if found.shape != expected.shape or expected.dtype.kind == "U":
            agrees, how = np.array_equal(found, expected), ""
        else:
            difference = float(np.abs(found - expected).max())
            agrees = difference <= _TOLERANCE * max(1.0, float(np.abs(expected).max()))
            largest, how = max(largest, difference), f" by {difference:.2g}"
        if not agrees:
            raise InputError(f"The export's {name} differ from the model's{how}, so none was kept.")
    return largest
