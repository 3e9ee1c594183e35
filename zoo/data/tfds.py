"""Rows from tensorflow-datasets."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from zoo.errors import InputError
from zoo.files import PathLike


def tfds_rows(
    name: str, split: str, features: Sequence[str], data_dir: PathLike | None
) -> Callable[[], Iterator[list[Any]]]:
    """Returns a function that streams the chosen features of each example, texts as `str`."""
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError(
            f"Reading {name} needs tensorflow-datasets ({error}). Install it with "
            "`pip install tensorflow-datasets importlib_resources`."
        ) from None
    try:
        dataset = tfds.load(name, split=split, data_dir=data_dir)
    except Exception as error:  # Each builder has failures of its own.
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"tensorflow-datasets cannot load {name} ({split}): {reason}") from error
    for feature in features:
        if feature not in dataset.element_spec:
            raise InputError(f"{name} has no {feature!r}. It has {list(dataset.element_spec)}.")

    def rows() -> Iterator[list[Any]]:
        chosen = dataset.map(lambda example: tuple(example[feature] for feature in features))
        for batch in chosen.batch(1024).as_numpy_iterator():
            for row in zip(*(column.tolist() for column in batch), strict=True):
                yield [value.decode() if isinstance(value, bytes) else value for value in row]

    return rows
