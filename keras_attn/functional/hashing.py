"""Attention among the tokens that hash alike (Kitaev, Kaiser and Levskaya 2020)."""

from collections.abc import Callable

from keras import ops

from keras_attn.backend import kernels
from keras_attn.checks import Tensor
from keras_attn.functional.masks import all_of
from keras_attn.functional.ranking import pick
from keras_attn.functional.scores import LOWEST_BIAS, hide, softmax

# A bucket is two digits. Each is the nearest among some random directions and their opposites.
DIRECTIONS = 32
_BASE = 2 * DIRECTIONS
BUCKET_COUNTS = (*range(1, _BASE), *range(_BASE, _BASE**2 + 1, _BASE))


def hash_buckets(x: Tensor, rotations: Tensor, wanted: Tensor) -> Tensor:
    """The (rows, rounds, length) buckets of (rows, length, dim) vectors.

    `rotations` is (rounds, 2, dim, DIRECTIONS), and `wanted` each row's number of buckets.
    """
    coarse = ops.minimum(wanted, _BASE)
    counts = coarse, ops.minimum((wanted + coarse - 1) // coarse, _BASE)

    def digit(rotation: Tensor, count: Tensor) -> Tensor:
        both_ways = ops.reshape(ops.stack([rotation, -rotation], axis=2), (-1, _BASE))
        in_use = ops.arange(_BASE) < count[:, None, None]
        return kernels.argmax(hide(ops.matmul(x, both_ways), in_use))

    rounds = [
        digit(rotations[index, 0], counts[0]) * _BASE + digit(rotations[index, 1], counts[1])
        for index in range(rotations.shape[0])
    ]
    return ops.stack(rounds, axis=1)


def attend_in_buckets(
    q: Tensor,
    v: Tensor,
    real: Tensor,
    buckets: Tensor,
    size: int,
    causal: bool,
    drop: Callable[[Tensor], Tensor],
) -> Tensor:
    """One softmax over all the keys that a query meets in any round, each counted once.

    `q` and `v` are (rows, length, dim) with a length that `size` divides, `real` is (rows, length),
    and `buckets` is (rows, rounds, length). The keys are the queries at unit length.
    """
    rows, length, _ = ops.shape(q)
    squares = ops.sum(ops.square(q), axis=-1, keepdims=True)
    # A zero has no direction, and the gradient of giving it one would be huge.
    k = q * ops.where(squares > 1e-12, ops.rsqrt(ops.maximum(squares, 1e-12)), 0.0)
    buckets = ops.where(real[:, None], buckets, _BASE**2)  # Padding sorts last.

    def in_chunks(x: Tensor) -> Tensor:
        return ops.reshape(x, (rows, length // size, size, *x.shape[2:]))

    def with_previous(x: Tensor) -> Tensor:
        return ops.concatenate([ops.roll(x, 1, axis=1), x], axis=2)

    outputs, log_totals = [], []
    earlier: list[Tensor] = []  # For each round so far, the chunk that each token was in.
    for index in range(buckets.shape[1]):
        order = kernels.stable_argsort(buckets[:, index])
        places = kernels.stable_argsort(order)

        def arranged(x: Tensor, order: Tensor = order) -> Tensor:
            return in_chunks(pick(x, order))

        def pairs(x: Tensor) -> tuple[Tensor, Tensor]:
            return x[:, :, :, None], with_previous(x)[:, :, None, :]

        asking, seen = pairs(in_chunks(order))
        # The first chunk has none before it.
        exists = ops.arange(length // size)[:, None] * size + ops.arange(2 * size) >= size
        mask = all_of(
            pairs(arranged(real))[1], exists[None, :, None], seen <= asking if causal else None
        )
        for chunks in earlier:
            own, other = pairs(arranged(chunks))
            mask = all_of(mask, ops.not_equal(own, other), ops.not_equal(own, other + 1))
        earlier.append(places // size)

        scores = ops.matmul(arranged(q), ops.swapaxes(with_previous(arranged(k)), 2, 3))
        # A token's own key would always win, so it counts only where there is no other.
        scores = hide(scores, mask) + ops.cast(ops.equal(asking, seen), q.dtype) * LOWEST_BIAS
        top = ops.stop_gradient(ops.max(scores, axis=-1, keepdims=True))
        weights = ops.exp(scores - top)
        total = ops.sum(weights, axis=-1, keepdims=True)
        mixed = ops.matmul(drop(weights), with_previous(arranged(v))) / total
        outputs.append(pick(ops.reshape(mixed, (rows, length, v.shape[2])), places))
        log_totals.append(pick(ops.reshape(top + ops.log(total), (rows, length)), places))

    shares = softmax(ops.stack(log_totals, axis=-1))
    merged = sum(output * shares[:, :, index, None] for index, output in enumerate(outputs))
    return merged * ops.cast(real[:, :, None], v.dtype)
