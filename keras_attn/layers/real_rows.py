"""Products on the real tokens alone, for a stack that need not compute its padding."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import keras
from keras import ops

from keras_attn.backend import kernels, products
from keras_attn.checks import Tensor

# The indices of the real rows, and for every row its place among them.
_PLACES: contextvars.ContextVar[tuple[Tensor, Tensor] | None] = contextvars.ContextVar(
    "places", default=None
)


@contextlib.contextmanager
def only(mask: Tensor) -> Iterator[None]:
    """Inside, `apply` leaves out the rows that the (batch, length) mask hides."""
    # With each first token kept, padding is filled from its own sequence, even one of no tokens.
    kept = ops.reshape(ops.logical_or(mask, ops.arange(ops.shape(mask)[1]) < 1), (-1,))
    real = ops.nonzero(kept)[0]
    # A multiple of the batch, as padded rows are: oneDNN keeps memory for each size that it meets.
    spare = ops.mod(-ops.shape(real)[0], ops.maximum(ops.shape(mask)[0], 1))
    real = ops.concatenate([real, ops.zeros_like(kept, real.dtype)[:spare]])
    token = _PLACES.set((real, ops.cumsum(ops.cast(kept, "int32")) - 1))
    try:
        yield
    finally:
        _PLACES.reset(token)


def apply(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """`function(rows)`, for one that treats each of (batch * length, dim) rows alone.

    A row that is left out gets the result of the one before it.
    """
    if (places := _PLACES.get()) is None:
        return function(rows)
    return kernels.take_rows(function(kernels.take_rows(rows, places[0])), places[1])


def project(layer: keras.Layer, rows: Tensor) -> Tensor:
    """`apply` for a dense layer."""
    return apply(lambda real: products.project(layer, real), rows)
