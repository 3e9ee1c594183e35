"""What the settings of all models share."""

import dataclasses
import math
import numbers
import warnings
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

import keras

from zoo.activations import activation
from zoo.errors import InputError, positive_int
from zoo.muon import Muon

# `fit` schedules the rate of the optimizer that has this name, and leaves a user's own alone.
RECIPE = "recipe"

Count = Annotated[int, "0 or more"]
Rate = Annotated[float, "from 0 to below 1"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Checks each field by its annotation: an `int` is positive, and a `Literal` is one of them."""

    _SIZES: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    activation: str = "relu"
    optimizer: Literal["muon", "adam"] = "adam"
    learning_rate: float = 1e-4
    warmup_steps: int = 150
    weight_decay: Rate = 0.0  # For the dense layers' matrices: not tables, biases or norms.
    decay_tables: bool = False  # If True, `weight_decay` is for the tables too.

    def __post_init__(self) -> None:
        activation(self.activation)
        for field in dataclasses.fields(self):
            value = _checked(field.name, field.type, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
        if self.decay_tables and not self.weight_decay:
            raise InputError("`decay_tables` needs a `weight_decay` above 0. Give one, or drop it.")

    def _warn_unless(self, setting: str, needed: str, *dependents: str) -> None:
        """For settings that need another. No error, as saved models may hold such a mix."""
        if getattr(self, setting) == needed:
            return
        for name in dependents:
            if getattr(self, name) != getattr(type(self), name):
                fix = f"Set `{setting}` to {needed!r}, or leave `{name}` out."
                cause = f"`{name}` has no effect when `{setting}` is {getattr(self, setting)!r}."
                warnings.warn(f"{cause} {fix}", stacklevel=4)

    @classmethod
    def of_size(cls, size: str, **changes: Any) -> Self:
        """A row of the table of sizes, with any setting changed."""
        if size not in cls._SIZES:
            raise InputError(f"There is no size {size!r}. Choose from {', '.join(cls._SIZES)}.")
        return cls(**cls._SIZES[size]).replace(**changes)

    def replace(self, /, **changes: Any) -> Self:
        """A copy with some settings changed."""
        names = [field.name for field in dataclasses.fields(self)]
        if unknown := sorted(changes.keys() - set(names)):
            raise InputError(f"There is no setting {unknown[0]!r}. There are {', '.join(names)}.")
        return dataclasses.replace(self, **changes)


def recipe_optimizer(config: Config, compute_dtype: str, **adam_settings: Any) -> keras.Optimizer:
    decay = config.weight_decay or None
    if config.optimizer == "adam":
        rate = config.learning_rate
        return keras.optimizers.Adam(rate, weight_decay=decay, name=RECIPE, **adam_settings)
    muon = Muon if compute_dtype == "bfloat16" else keras.optimizers.Muon
    return muon(
        config.learning_rate,
        adam_beta_2=0.98,
        epsilon=1e-9,
        weight_decay=decay,
        adam_weight_decay=decay if config.decay_tables else None,
        exclude_layers=["table", "output"],  # Muon is for the hidden matrices.
        name=RECIPE,
    )


def blockwise(max_length: int) -> bool | None:
    """A model whose inputs are all short traces faster without the path for long ones."""
    return None if max_length > 1024 else False


def _checked(name: str, kind: Any, value: Any) -> Any:
    if kind is int or (kind == int | None and value is not None):
        return positive_int(name, value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if kind == Count:
        valid, wanted = is_number and value >= 0 and value == int(value), "0 or more"
    elif kind == Rate:
        valid, wanted = is_number and 0 <= value < 1, "from 0 to below 1"
    elif kind is float:
        valid, wanted = is_number and 0 < value < math.inf, "above 0"
    elif kind is bool:
        valid, wanted = value in (True, False), "True or False"
    elif get_origin(kind) is Literal:
        valid, wanted = value in get_args(kind), f"one of {', '.join(map(repr, get_args(kind)))}"
    elif get_origin(kind) is tuple:
        valid, wanted = isinstance(value, Iterable) and not isinstance(value, str), "a list"
        if valid and get_args(kind)[0] is int:
            value = [_checked(name, Count, each) for each in value]
    else:
        return value
    if not valid:
        raise InputError(f"`{name}` must be {wanted}, not {value!r}.")
    if get_origin(kind) is tuple:
        return tuple(map(get_args(kind)[0], value))
    if get_origin(kind) is Literal:
        return get_args(kind)[get_args(kind).index(value)]
    return (int if kind == Count else kind)(value)
