"""A checkpoint is a table: their name, our variable, and the transform between them."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from zoo.checkpoints.tensors import Tensors
from zoo.errors import InputError


class Row(NamedTuple):
    theirs: str
    ours: str  # Attributes and list indices from the model to a variable, joined by dots.
    axes: tuple[int, ...] | None = None  # Their axes, in our order.


def dense(theirs: str, ours: str, bias: bool = True) -> list[Row]:
    kernel = Row(f"{theirs}.weight", f"{ours}.kernel", axes=(1, 0))
    return [kernel, Row(f"{theirs}.bias", f"{ours}.bias")] if bias else [kernel]


def layer_norm(theirs: str, ours: str) -> list[Row]:
    return [Row(f"{theirs}.weight", f"{ours}.gamma"), Row(f"{theirs}.bias", f"{ours}.beta")]


def attention(theirs: str, names: str, ours: str, bias: bool = True) -> list[Row]:
    """`names` are their query, key, value and output projections."""
    pairs = zip(names.split(), ("query", "key", "value", "merge"), strict=True)
    return [row for a, b in pairs for row in dense(f"{theirs}.{a}", f"{ours}.sublayer.{b}", bias)]


def drop_copies(tensors: Tensors, copies: Mapping[str, str]) -> None:
    """Removes tied tensors that are stored twice, having checked that they are the same."""
    for copy, original in copies.items():
        if (tensor := tensors.pop(copy, None)) is None:
            continue
        if not np.array_equal(tensors.setdefault(original, tensor)(), tensor()):
            raise InputError(f"The checkpoint's {copy} differs from {original}; they must be tied.")


def check_names(rows: Iterable[Row], tensors: Tensors) -> None:
    """The checkpoint must hold exactly the table's tensors."""
    expected = {row.theirs for row in rows}
    problems = [
        f"{what} {', '.join(sorted(names)[:4])}"
        + (f" and {len(names) - 4} more" * (len(names) > 4))
        for what, names in (
            ("lacks", expected - tensors.keys()),
            ("has tensors that the model has no place for:", tensors.keys() - expected),
        )
        if names
    ]
    if problems:
        raise InputError(
            f"The checkpoint does not fit its config.json. It {'; it '.join(problems)}."
        )


def assign(
    model: keras.Model, rows: Iterable[Row], tensors: Tensors, new: Iterable[keras.Variable] = ()
) -> None:
    """Sets every weight of the model but the `new` ones, which the user asked for."""
    unset = {id(weight): weight.path for weight in model.weights}
    for weight in new:
        del unset[id(weight)]
    for row in rows:
        variable, value = _find(model, row.ours), tensors[row.theirs]()
        if "float" not in value.dtype.name:
            raise InputError(f"{row.theirs} is {value.dtype}; quantised weights are not supported.")
        value = value.transpose(row.axes) if len(row.axes or ()) == value.ndim else value
        if value.shape not in (tuple(variable.shape), (1, *variable.shape)):
            raise InputError(
                f"The checkpoint's {row.theirs} has shape {value.shape}, but the settings call for "
                f"{tuple(variable.shape)}."
            )
        variable.assign(np.ascontiguousarray(value, variable.dtype).reshape(variable.shape))
        del unset[id(variable)]
    if unset:
        raise InputError(f"The checkpoint has nothing for {', '.join(list(unset.values())[:4])}.")


def extract(model: keras.Model, rows: Iterable[Row]) -> Tensors:
    """The model's weights under their names: the inverse of `assign`."""

    def read(row: Row) -> np.ndarray:
        value = keras.ops.convert_to_numpy(_find(model, row.ours))
        return np.ascontiguousarray(value.transpose(np.argsort(row.axes)) if row.axes else value)

    return {row.theirs: functools.partial(read, row) for row in rows}


def require_settings(settings: Mapping[str, Any], **supported: Any) -> None:
    """Refuses a config.json whose value for any of these is neither absent nor the one given."""
    for name, value in supported.items():
        if settings.get(name) not in (None, value):
            raise InputError(
                f"The checkpoint's setting {name}={settings[name]!r} is not supported."
            )


def require_unchanged(stored: Any, wanted: Any, *names: str) -> None:
    """For settings that the weights depend on, though their shapes may not show it."""
    for name in names:
        if getattr(stored, name) != getattr(wanted, name):
            raise InputError(f"The stored weights are for `{name}={getattr(stored, name)!r}`.")


def _find(model: keras.Model, path: str) -> Any:
    found = model
    for name in path.split("."):
        try:
            found = found[int(name)] if name.isdigit() else getattr(found, name)
        except (IndexError, AttributeError):
            found = None
        if found is None:
            raise InputError(f"With these settings, the checkpoint's {path} has no place.")
    return found
