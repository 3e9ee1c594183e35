"""Working on a long axis piece by piece."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from keras_attn.backend import gradients, loops
from keras_attn.checks import Tensor, dtype_of


def count_blocks(length: Tensor, size: int) -> Tensor:
    return (length + size - 1) // size


def in_blocks(x: Tensor, axis: int, size: int) -> Tensor:
    """Pads `axis` with zeros and cuts it up; the blocks become a new first axis."""
    shape = ops.shape(x)
    count = count_blocks(shape[axis], size)
    padding = [(0, count * size - shape[axis] if i == axis else 0) for i in range(len(shape))]
    cut = ops.reshape(ops.pad(x, padding), (*shape[:axis], count, size, *shape[axis + 1 :]))
    return ops.moveaxis(cut, axis, 0)


def map_chunks(
    function: Callable[..., Tensor], weights: Sequence[Tensor], rows: Tensor, size: int
) -> Tensor:
    """Applies `function(weights, chunk, index)`, which keeps shapes, to `size` rows at a time.

    Nothing that it computes is kept: the backward pass runs it again, chunk by chunk.
    """

    def joined(chunks: loops.Rows) -> Tensor:
        return ops.reshape(loops.stacked(chunks), (-1, rows.shape[1]))[: ops.shape(rows)[0]]

    def forward(rows: Tensor, *weights: Tensor) -> tuple[Tensor, gradients.Pullback]:
        rows, weights = ops.stop_gradient(rows), tuple(map(ops.stop_gradient, weights))
        chunks = in_blocks(rows, 0, size)
        count, shape, dtype = ops.shape(chunks)[0], ops.shape(chunks), dtype_of(chunks)

        def apply(index: Tensor, output: Tensor) -> Tensor:
            return loops.add_to_row(output, index, function(weights, chunks[index], index))

        def backward(upstream: Tensor) -> list[Tensor]:
            upstream = in_blocks(upstream, 0, size)

            def pull_back(index: Tensor, sums: Any) -> Any:
                _, pullback = gradients.vjp(
                    lambda chunk, *values: function(values, chunk, index), chunks[index], *weights
                )
                of_chunk, *of_weights = pullback(upstream[index])
                added = map(ops.add, sums[1:], of_weights)
                return (loops.add_to_row(sums[0], index, of_chunk), *added)

            zeros = (loops.zero_rows(shape, dtype), *map(ops.zeros_like, weights))
            of_chunks, *of_weights = loops.repeat(count, pull_back, zeros)
            return [joined(of_chunks), *of_weights]

        return joined(loops.repeat(count, apply, loops.zero_rows(shape, dtype))), backward

    return gradients.with_gradient(forward, rows, *weights)
