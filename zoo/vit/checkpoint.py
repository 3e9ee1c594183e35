"""Loading a ViT and its image preparation, with its own head or a new one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from zoo.checkpoints import table
from zoo.checkpoints.repository import Repository
from zoo.checkpoints.tensors import Tensors, read_tensors
from zoo.errors import InputError, report
from zoo.labels import stored_labels, wanted_head
from zoo.vit import names
from zoo.vit.config import ViTConfig
from zoo.vit.model import ViT

_PROCESSOR = "preprocessor_config.json"
_FINE_TUNING = {"optimizer": "adam", "learning_rate": 1e-4, "warmup_steps": 100, "batch_size": 32}
_HEAD_ALONE_RATE = 3e-3


def load(
    repository: Repository, task: str | None, labels: Sequence[str] | None, changes: dict[str, Any]
) -> ViT:
    stored = _stored_config(repository.json("config.json"))
    if repository.has(_PROCESSOR):
        stored = _with_preparation(stored, repository.json(_PROCESSOR))
    else:
        report(
            f"{repository.name} has no {_PROCESSOR}, so images are prepared as for Google's ViT."
        )
    _wanted(stored, task, labels, changes)  # A wrong argument shows before the weights are fetched.

    tensors = {key.removeprefix(names.PREFIX): x for key, x in read_tensors(repository).items()}
    stored = stored.replace(pooler="pooler.dense.weight" in tensors)
    table.check_names(names.rows(stored), tensors)
    return _build(stored, tensors, _wanted(stored, task, labels, changes))


def rebuild(
    model: ViT, task: str | None, labels: Sequence[str] | None, changes: dict[str, Any]
) -> ViT:
    """A model with the weights of another, and a new head or other settings."""
    stored, tensors = model.config, table.extract(model, names.rows(model.config))
    return _build(stored, tensors, _wanted(stored, task, labels, changes), dtype=model.dtype_policy)


def _build(stored: ViTConfig, tensors: Tensors, wanted: ViTConfig, **kwargs: Any) -> ViT:
    table.require_unchanged(stored, wanted, "num_layers", "num_heads", "positions", "pooling")
    model = ViT(wanted, **kwargs)
    new = [] if stored.labels == wanted.labels or model.head is None else model.head.weights
    rows = [row for row in names.rows(wanted) if not (new and row.ours.startswith("head"))]
    table.assign(model, rows, tensors, new)
    return model


def _wanted(
    stored: ViTConfig, task: str | None, labels: Sequence[str] | None, changes: dict[str, Any]
) -> ViTConfig:
    task, labels = wanted_head(stored, task, labels)
    if task not in names.ARCHITECTURES or (labels and task == "embed"):
        raise InputError('A ViT has the `task` "classify", with `labels`, or "embed", without.')
    config = stored.resized(changes["image_size"]) if "image_size" in changes else stored
    head: dict[str, Any] = {"task": task, "labels": labels}
    if labels != stored.labels:
        head |= {"multi_label": False, "pooler": False, "freeze": False}
    if changes.get("freeze"):
        head |= {"optimizer": "adam", "learning_rate": _HEAD_ALONE_RATE}
    elif stored.freeze and not {**head, **changes}.get("freeze", True):
        head["learning_rate"] = _FINE_TUNING["learning_rate"]
    return config.replace(**{**head, **changes})


def _stored_config(settings: dict[str, Any]) -> ViTConfig:
    table.require_settings(settings, qkv_bias=True)
    if settings.get("problem_type") == "regression":
        raise InputError("A ViT with a regression head is not supported.")
    architecture = (settings.get("architectures") or ["ViTModel"])[0]
    if architecture not in (known := names.ARCHITECTURES.values()):
        raise InputError(f"{architecture} is not supported; these are: {', '.join(known)}.")
    values: dict[str, Any] = {"epsilon": 1e-12, **_FINE_TUNING}
    values |= {ours: settings[name] for ours, name in names.SETTINGS.items() if name in settings}
    return ViTConfig(**values, **(stored_labels(settings) if architecture != "ViTModel" else {}))


def _with_preparation(config: ViTConfig, settings: dict[str, Any]) -> ViTConfig:
    kind = settings.get("image_processor_type") or settings.get("feature_extractor_type") or "ViT"
    if not kind.startswith(("ViT", "DeiT")):
        raise InputError(f"The image processor {kind} is not supported.")
    table.require_settings(settings, do_resize=True, do_pad=False)
    is_deit = kind.startswith("DeiT")
    size, crop = _size(settings.get("size", 256 if is_deit else 224)), None
    if settings.get("do_center_crop", is_deit):
        crop = _size(settings.get("crop_size", 224))
    if len(crop or size) != 2:
        raise InputError("An image processor that gives images of many sizes is not supported.")
    normalises, rescales = settings.get("do_normalize", True), settings.get("do_rescale", True)
    return config.resized(crop or size).replace(
        resize_to=size if crop else (),
        resample=Image.Resampling(settings.get("resample", 3 if is_deit else 2)).name.lower(),
        rescale=settings.get("rescale_factor", 1 / 255) if rescales else 1.0,
        mean=settings.get("image_mean", 0.5) if normalises else 0.0,
        std=settings.get("image_std", 0.5) if normalises else 1.0,
    )


def _size(size: Any) -> list[int]:
    """[height, width], or [the shorter side]."""
    if not isinstance(size, dict):
        return list(np.broadcast_to(size, 2).tolist())
    given = [key for key in sorted(size) if size[key] is not None]
    if given not in (["height", "width"], ["shortest_edge"]):
        raise InputError(f"The image processor's size {size} is not supported.")
    return [size[key] for key in given]
