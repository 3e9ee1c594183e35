"""An export is written aside and checked, and only then takes its place.

Both happen on the CPU. A GPU would round the check's matmuls to TF32, and trace another graph.
"""

import dataclasses
import re
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import keras

import keras_attn as ka
from zoo.engines import folder
from zoo.engines.base import package
from zoo.engines.opening import ENGINES, open_export
from zoo.errors import DataWarning, ForeignFileError, InputError, report
from zoo.export import checking, trials
from zoo.export.checking import ExportCheck
from zoo.export.formats import formats_for
from zoo.files import MARK, require_replaceable

_SUFFIXES = {"onnx": ".onnx", "litert": ".tflite"}
_SEARCH = ("prefix", "by_sentence", "beam_size", "length_penalty")
_FIXED_IN_GRAPH = {"translate": {"max_length"}, "answer": {"max_tokens", "allow_empty"}}
_MARK_FILE = Path("assets.extra/keras-attn.txt")
_SAVEDMODEL = {"saved_model.pb", "fingerprint.pb", "variables", "assets", *_MARK_FILE.parts}


def write(
    model: Any,
    path: Path,
    format: str,
    quantize: str | None = None,
    samples: Any = None,
    verbose: bool | None = None,
    **options: Any,
) -> ExportCheck:
    _require_possible(model, format, quantize, samples, options)
    _require_free(path, format)
    if getattr(model, "_head_is_untrained", False):
        report("The head is new and has not been trained, so the export's results will be random.")
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as aside:
        partial = Path(aside, path.name or "export")
        # Any warning would be about the check's own texts.
        with warnings.catch_warnings(action="ignore", category=DataWarning), ka.on_cpu():
            if format == "savedmodel":
                check = _savedmodel(_plain(model), partial, options)
            else:
                check = _for_engine(_plain(model), partial, format, quantize, samples, options)
        if target.is_dir():
            target.rename(Path(aside, ".previous"))
        partial.replace(target)
    if verbose or (quantize and verbose is None):
        print(check, file=sys.stderr)
    return check


def _require_possible(
    model: Any, format: str, quantize: str | None, samples: Any, options: dict[str, Any]
) -> None:
    task = model.config.task
    fitting = formats_for(task, model.config.family)
    if format not in fitting:
        raise InputError(f"This model cannot be exported as {format}. Use {' or '.join(fitting)}.")
    if quantize not in (None, "int8"):
        raise InputError(f'`quantize` is "int8" or None, not {quantize!r}.')
    known = {*_SEARCH} if task == "translate" else set()
    known |= _FIXED_IN_GRAPH.get(task, set()) if format == "savedmodel" else {"quantize", "samples"}
    for name, value in {**options, "quantize": quantize, "samples": samples}.items():
        if name not in known and value is not None:
            raise InputError(f"`{name}` does not apply to this model's export as {format}.")
    if format in ("savedmodel", "litert") and keras.backend.backend() != "tensorflow":
        raise InputError(
            f"Export as {format} goes through TensorFlow. Save the model, and run `keras-attn "
            "export` on it; or choose onnx or ctranslate2."
        )


def _plain(model: Any) -> Any:
    """The model, or a copy, in float32 and with its weights on the CPU alone."""
    devices = {str(weight.value.device).lower() for weight in model.weights}
    is_here = all(re.search("cpu(:0|_0)?$", device) for device in devices)
    is_plain = is_here and model.devices.count == 1 and model.dtype_policy.name == "float32"
    return model if is_plain else model._copy("float32")


def _savedmodel(model: Any, path: Path, options: dict[str, Any]) -> ExportCheck:
    from zoo.export import savedmodel

    if prefix := getattr(model.config, "prefix", ""):
        options = {"prefix": prefix, **options}
    difference = checking.largest_difference(savedmodel.write(model, path, options))
    (path / _MARK_FILE).parent.mkdir(exist_ok=True)
    (path / _MARK_FILE).write_text(MARK)
    return ExportCheck(difference)


def _for_engine(
    model: Any, path: Path, format: str, quantize: str | None, samples: Any, options: dict[str, Any]
) -> ExportCheck:
    """Float32 comes first: only there can a fault be told from int8's rounding."""
    given = {name: value for name, value in options.items() if value is not None}
    config, is_folder = model.config.adapted(None, None, given), not _is_file(path, format)
    original, expected = model.config, None
    try:
        model.config = config
        inputs = trials.inputs_for(model, samples)
        for precision in dict.fromkeys([None, quantize]):
            export = (_folder if is_folder else _file)(model, path, format, precision)
            expected = expected or trials.results(model, inputs, is_folder)
            found = trials.results(export, inputs, is_folder)
            del export  # It holds its files, and as much memory as the model.
            if precision is None:
                checking.require_same(found, expected)
            check = checking.report(found, expected)
    finally:
        model.config = original
    return check


def _folder(model: Any, path: Path, format: str, quantize: str | None) -> Any:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    files = {} if model._HAS_IMAGES else model.tokenizer.files()
    if format == "ctranslate2":
        package("ctranslate2")
        from zoo.export import ctranslate

        ctranslate.write(model, path, quantize)
    else:
        _graph(model, path / folder.GRAPHS[format], format, quantize, embeds=True)
    for name, content in files.items():
        (path / name).write_bytes(content)
    sizes = {file.name: file.stat().st_size for file in sorted(path.iterdir())}
    kind, settings = model._CONFIG.__name__, dataclasses.asdict(model.config)
    folder.Description(format, quantize, kind, settings, [*files], sizes).write(path)
    return open_export(path)


def _file(model: Any, path: Path, format: str, quantize: str | None) -> Any:
    _graph(model, path, format, quantize, embeds=False)
    # So that a later export may replace this one. Its readers pass over the mark.
    doc_string = bytes([6 << 3 | 2, len(MARK)])  # The head of that field in ONNX's protobuf.
    with path.open("ab") as file:
        file.write((doc_string if format == "onnx" else b"") + MARK.encode())
    return ENGINES[model._CONFIG.__name__](path, model.config, model._tokenizer)


def _graph(model: Any, path: Path, format: str, quantize: str | None, embeds: bool) -> None:
    if format == "onnx":
        package("onnx")
        from zoo.export.onnx_models import write
    else:
        from zoo.export.litert import write
    write(model, path, quantize, embeds)


def _is_file(path: Path, format: str) -> bool:
    return path.suffix == _SUFFIXES.get(format)


def _require_free(path: Path, format: str) -> None:
    if _is_file(path, format):
        require_replaceable(path)
        return
    if path.suffix in (*_SUFFIXES.values(), ".keras") or path.is_file():
        also = f", or a file that ends in {_SUFFIXES[format]}" if format in _SUFFIXES else ""
        raise InputError(f"An export as {format} is a folder{also}, unlike {path}.")
    ours = _SAVEDMODEL if (path / _MARK_FILE).exists() else set()
    if folder.is_export(path):
        ours = {folder.DESCRIPTION, *folder.Description.read(path).sizes}
    if {child.name for child in (*path.glob("*"), *path.glob("assets.extra/*"))} - ours:
        raise ForeignFileError(
            f"{path} holds files that keras-attn did not write. Choose a new folder."
        )
