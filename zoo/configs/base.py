"""What the settings of all models share."""

import dataclasses
import math
import numbers
import warnings
from collections.abc import Collection, Iterable, Mapping, Set
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np

from zoo.errors import InputError, positive_int

Activation = Literal[
    "gelu",
    "relu",
    "silu",
    "swish",
    "tanh",
    "gelu_python",
    "gelu_new",
    "gelu_fast",
    "gelu_pytorch_tanh",
]
Count = Annotated[int, "0 or more"]
Rate = Annotated[float, "from 0 to below 1"]
Number = Annotated[float, "a finite number"]

FINE_TUNING: Mapping[str, Any] = {"optimizer": "adam", "learning_rate": None}
NEW_HEAD: Mapping[str, Any] = {
    "multi_label": False,
    "thresholds": (),
    "fit_thresholds": True,
    "new_head": True,
    "freeze": False,
}
LAYER_DROPOUTS = ("attention_dropout", "ffn_dropout", "head_dropout", "embedding_dropout")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of every model. Each is checked by its annotation: an `int` is positive.

    Attributes:
        family: The `model_type` of the checkpoint format that `save_pretrained` writes.
        activation: That of the feed-forward networks, by its name in checkpoints.
        optimizer: "muon" (with Adam for embeddings, biases and norms) or "adam".
        learning_rate, warmup_steps: The peak rate, and the steps over which it rises there. None,
            as a pretrained model has, is a rate that suits its size and what of it is trained.
        freeze: True keeps the backbone as it is; a number, its embeddings and that many blocks.
        schedule: How it falls: "linear" to 0 over the training budget, or with the inverse square
            root of the step.
        average_last, average_gap: Training ends with the mean of this many sets of weights, taken
            this share of the budget apart.
        packing: Several examples share a row, in pretraining and to learn to write. By default
            they do where each shape is compiled, unless `fit` gets a `batch_size`.
        weight_decay: For the dense layers' matrices; not for biases or norms.
        decay_tables: `weight_decay` is for the embeddings too.
    """

    _SIZES: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # Stored weights depend on these, though their shapes may not show it.
    _FIXED: ClassVar[tuple[str, ...]] = ()

    family: str | None = None
    activation: Activation = "relu"
    optimizer: Literal["muon", "adam"] = "adam"
    learning_rate: float | None = 1e-4
    warmup_steps: int = 150
    schedule: Literal["linear", "inverse_sqrt"] = "linear"
    average_last: int = 1
    average_gap: float = 0.015
    packing: bool | None = None
    weight_decay: Rate = 0.0
    decay_tables: bool = False
    freeze: bool | int = False

    def __post_init__(self) -> None:
        check_fields(self)
        if not isinstance(self.freeze, bool):
            object.__setattr__(self, "freeze", _checked("freeze", Count, self.freeze))
        if self.freeze > self.depth:
            raise InputError(f"`freeze` is True, or a number of blocks up to {self.depth}.")
        if self.decay_tables and not self.weight_decay:
            raise InputError("`decay_tables` needs a `weight_decay` above 0. Give one, or drop it.")
        if (self.average_last - 1) * self.average_gap >= 1:
            raise InputError(
                "`average_last` times `average_gap` is over the whole budget. Lower one."
            )
        if self.packing and getattr(self, "task", None) not in ("translate", "fill", "generate"):
            raise InputError(
                "`packing` is for a translator, a language model and pretraining. Leave it out."
            )

    if TYPE_CHECKING:  # A field where there are several heads, and else a constant.

        @property
        def task(self) -> str: ...

    @property
    def depth(self) -> int:
        """The blocks of the backbone."""
        raise NotImplementedError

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
        """The settings of a named `size`, with any `changes`.

        >>> zoo.TranslatorConfig.of_size("base", dropout=0.3).dim
        512
        """
        if size not in cls._SIZES:
            raise InputError(f"There is no size {size!r}. Choose from {', '.join(cls._SIZES)}.")
        return cls(**cls._SIZES[size]).replace(**changes)

    def replace(self, /, **changes: Any) -> Self:
        """A copy with these `changes`.

        >>> zoo.BertConfig().replace(num_layers=2).num_layers
        2
        """
        names = [field.name for field in dataclasses.fields(self)]
        if unknown := sorted(changes.keys() - set(names)):
            raise InputError(f"There is no setting {unknown[0]!r}. There are {', '.join(names)}.")
        return dataclasses.replace(self, **changes)

    def adapted(self, task: str | None, labels: Any, changes: Mapping[str, Any]) -> Self:
        """The settings that `zoo.load` was asked for, where these are the stored ones."""
        if "dropout" in changes:
            rates = [name for name in self.__dataclass_fields__ if name in LAYER_DROPOUTS]
            changes = {**dict.fromkeys(rates, changes["dropout"]), **changes}
        if np.size(changes.get("thresholds", ())):
            changes = {"fit_thresholds": False, **changes}
        wanted = self._with_head(task, labels, changes)
        if (wanted.freeze is True) != (self.freeze is True):
            wanted = wanted.replace(**{k: changes.get(k, x) for k, x in FINE_TUNING.items()})
        for name in self._FIXED:
            if getattr(self, name) != getattr(wanted, name):
                raise InputError(f"The stored weights are for `{name}={getattr(self, name)!r}`.")
        return wanted

    def _with_head(self, task: str | None, labels: Any, changes: Mapping[str, Any]) -> Self:
        raise NotImplementedError

    def unshared_layers(self, other: Self) -> list[str]:
        """The paths of this model's layers whose weights are of no use to the `other`."""
        return []


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadConfig(Config):
    """The settings of a model whose head has labels.

    Attributes:
        labels: The names of the head's outputs.
        multi_label: An example may have any number of labels, each with its own probability.
        thresholds: The probability above which each of those is given; by default 0.5. Give
            one for all, a list, or a dict by label.
        fit_thresholds: `fit` sets them on held-out examples. Not if `zoo.load` was given some.
        new_head: The head was made for this model, and did not come from a checkpoint.
    """

    labels: tuple[str, ...] = ()
    multi_label: bool = False
    thresholds: tuple[float, ...] = ()
    fit_thresholds: bool = True
    new_head: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.thresholds, numbers.Real):
            object.__setattr__(self, "thresholds", [self.thresholds] * len(self.labels))
        elif isinstance(named := self.thresholds, Mapping):
            if unknown := named.keys() - set(self.labels):
                raise InputError(f"`thresholds` names {unknown.pop()!r}, which is no label.")
            object.__setattr__(self, "thresholds", [named.get(x, 0.5) for x in self.labels])
        super().__post_init__()
        are_valid = self.multi_label and all(0 <= x <= 1 for x in self.thresholds)
        if self.thresholds and not (are_valid and len(self.thresholds) == len(self.labels)):
            raise InputError(
                "`thresholds` need `multi_label`, and are one probability, or one for each label."
            )


def wanted_head(stored: Any, task: str | None, labels: Any) -> tuple[str, tuple[str, ...]]:
    """The task and labels that `zoo.load` was asked for, with the stored ones as defaults."""
    task = task or (stored.task if labels is None or stored.labels else "classify")
    if labels is None:
        return task, stored.labels if task == stored.task else ()
    if isinstance(labels, Mapping) and set(map(str, labels)) == set(map(str, range(len(labels)))):
        labels = [labels[key] for key in sorted(labels, key=int)]  # As in id2label.
    is_list = isinstance(labels, Collection) and not isinstance(labels, str | Mapping | Set)
    if not is_list or (task == "classify" and len(labels) < 2):
        raise InputError(f"`labels` must be a list of two or more names, not {labels!r}.")
    return task, tuple(map(str, labels))


def blockwise(max_length: int) -> bool | None:
    """A model whose inputs are all short traces faster without the path for long ones."""
    return None if max_length > 1024 else False


def check_fields(settings: Any) -> None:
    """Checks each field of a frozen dataclass by its annotation, and gives it that very type."""
    for field in dataclasses.fields(settings):
        value = _checked(field.name, field.type, getattr(settings, field.name))
        object.__setattr__(settings, field.name, value)


def _checked(name: str, kind: Any, value: Any) -> Any:
    if get_args(kind)[1:] == (type(None),):
        return None if value is None else _checked(name, get_args(kind)[0], value)
    if kind is int:
        return positive_int(name, value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if kind == Count:
        valid, wanted = is_number and value >= 0 and value == int(value), "0 or more"
    elif kind == Rate:
        valid, wanted = is_number and 0 <= value < 1, "from 0 to below 1"
    elif kind is float:
        valid, wanted = is_number and 0 < value < math.inf, "above 0"
    elif kind == Number:
        valid, wanted = is_number and math.isfinite(value), "a finite number"
    elif kind is str:
        valid, wanted = isinstance(value, str), "a string"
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
