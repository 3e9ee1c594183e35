"""Where layers leave their attention weights while someone is listening."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from keras_attn.checks import Tensor


class Attended(NamedTuple):
    layer: Any
    kind: str
    weights: Tensor  # (batch, heads, queries, keys)
    query_mask: Tensor | None
    key_mask: Tensor | None


class Grid(NamedTuple):
    rows: int
    columns: int
    class_token: bool


@dataclasses.dataclass
class Record:
    layers: list[Attended] = dataclasses.field(default_factory=list)
    grids: list[Grid] = dataclasses.field(default_factory=list)


_RECORD: contextvars.ContextVar[Record | None] = contextvars.ContextVar("record", default=None)
current = _RECORD.get


@contextlib.contextmanager
def listening() -> Iterator[Record]:
    record = Record()
    token = _RECORD.set(record)
    try:
        yield record
    finally:
        _RECORD.reset(token)
