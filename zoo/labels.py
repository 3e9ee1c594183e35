"""Label names: from a head's logits to a result, and from the data's labels to the head's."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from zoo.errors import InputError


@dataclasses.dataclass(frozen=True)
class Classification:
    """The likeliest `label` with its probability, `score`; `scores` has those of all labels."""

    label: str
    score: float
    scores: dict[str, float] = dataclasses.field(repr=False)


def classification(logits: np.ndarray, labels: Sequence[str], multi_label: bool) -> Classification:
    if multi_label or len(labels) == 1:
        chances = np.exp(-np.logaddexp(0, -logits.astype("float64")))
    else:
        chances = softmax(logits)
    scores, best = dict(zip(labels, chances.tolist(), strict=True)), labels[int(logits.argmax())]
    return Classification(best, scores[best], scores)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits.astype("float64") - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def label_indices(config: Any, labels: Iterable[str], name: str) -> dict[str, int]:
    """Each label of the data as an output of the head: by its name, or else by its number."""
    if config.multi_label:
        raise InputError("A multi-label head cannot be trained or scored on one label an example.")
    labels, known = list(dict.fromkeys(labels)), config.labels
    by_name = {label.casefold(): index for index, label in enumerate(known)}
    for spelling in (
        {label: index for index, label in enumerate(known)},
        {label: by_name[label.casefold()] for label in labels if label.casefold() in by_name},
        {str(index): index for index in range(len(known)) if not any(map(str.isdigit, known))},
    ):
        if all(label in spelling for label in labels):
            return spelling
    unknown = [label for label in labels if label.casefold() not in by_name]
    raise InputError(
        f"{name} has the label {unknown[0]!r}, but the model has {list(known)!r:.200}. For a new "
        "head, load the model with the data's labels."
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


def stored_labels(settings: Mapping[str, Any]) -> dict[str, Any]:
    """From config.json. A repeated name, like ImageNet's "crane", gets its index from then on."""
    given, labels = settings.get("id2label") or {}, {}
    for index in range(len(given) or settings.get("num_labels", 2)):
        name = str(given[str(index)]) if given else f"LABEL_{index}"
        labels[f"{name} ({index})" if name in labels else name] = index
    multi_label = settings.get("problem_type") == "multi_label_classification"
    return {"labels": list(labels), "multi_label": multi_label}


def label_settings(labels: Sequence[str], multi_label: bool) -> dict[str, Any]:
    """For config.json: the inverse of `stored_labels`."""
    bare = [label.removesuffix(f" ({index})") for index, label in enumerate(labels)]
    labels = [name if name in labels[:i] else labels[i] for i, name in enumerate(bare)]
    settings = {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
        **({"problem_type": "multi_label_classification"} if multi_label else {}),
    }
    return settings if labels else {}
