"""The call argument `offset`: the position of an input's first token."""

from keras import ops

from keras_attn.backend.shapes import as_matrix, only_element, static_shape
from keras_attn.checks import Tensor, known, require_shape


def offset_by_row(x: Tensor, offset: Tensor) -> Tensor:
    """Integers to add to the (batch, length) positions of `x`. A vector has one for each row."""
    offset = ops.cast(offset, "int32")
    shape = static_shape(offset)
    if shape is not None:
        if len(shape) in (0, 2):
            return offset
        require_shape("offset", offset, (x.shape[0],), "(batch,)", broadcast=True)
    return as_matrix(offset)


def shared_offset(offset: Tensor) -> Tensor:
    """One integer, for a layer in which all rows have the same positions."""
    offset = ops.cast(offset, "int32")
    if (shape := static_shape(offset)) == ():
        return offset
    message = (
        "With a cache, a bias by distance, or causal or windowed attention to a context, `offset` "
        "must be one number for all rows. Pad prompts on the left, as `Generator` does."
    )
    if any(known(size) not in (None, 1) for size in shape or ()):
        raise ValueError(f"{message} Its shape is {shape}.")
    return only_element(offset, message)
