"""Random numbers that follow from a seed on the device, which the host never has to read."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops

from keras_attn.backend import NAME, compiling
from keras_attn.backend.shares import seeds_of
from keras_attn.checks import Tensor

_LOW_32 = 2**32 - 1


def next_seed(generator: keras.random.SeedGenerator) -> Tensor:
    """Two integers, of which the second counts the calls."""
    if NAME != "torch":
        return generator.next()
    seed = ops.copy(generator.state.value)
    # Keras's `next` copies this increment from the host, which waits for the device.
    generator.state.assign(seed + ops.arange(2, dtype=seed.dtype))
    return seed


def part_of_seed(seed: Tensor, index: Tensor) -> Tensor:
    """A seed of its own for each index. The stride keeps it from a neighbouring layer's."""
    return seed + ops.cast(ops.stack([index, 0 * index]), seed.dtype) * 1_000_003


def dropout(x: Tensor, rate: float, seed: Tensor) -> Tensor:
    """Zeroes a share `rate` of `x`, and scales the rest up."""
    if NAME == "tensorflow":
        import tensorflow as tf

        # Keras's takes no tensor as a seed, and a recomputation must replay one.
        return tf.nn.experimental.stateless_dropout(x, rate, tf.cast(seed, tf.int64))
    # Multiply-shift hashing: a random odd number for each row and each column, and the top bits of
    # their 32-bit product. That is one pass over `x`, where hashing each cell would be a dozen.
    *leading, width = x.shape or (1,)
    odd = ops.cast(_random_bits(seed, width + math.prod(leading)) | 1, "int32")
    kept = (odd[width:, None] * odd[:width] >= int(rate * 2**32) - 2**31).reshape(x.shape)
    scaled = x / (1 - rate)
    # `torch.compile` cannot trace Keras's conversion of a plain 0.
    return scaled.where(kept, 0) if NAME == "torch" else ops.where(kept, scaled, 0)


def normal(shape: tuple[int, ...], generator: keras.random.SeedGenerator) -> Tensor:
    """Standard normal float32 numbers."""
    if NAME != "torch":
        return keras.random.normal(shape, dtype="float32", seed=generator)
    bits = _random_bits(next_seed(generator), math.prod(shape)).reshape(shape)
    return (((bits >> 9) + 0.5) / 2**22 - 1).erfinv() * math.sqrt(2)


def _random_bits(seed: Tensor, count: int) -> Tensor:
    """32 bits each."""
    if NAME == "jax":
        import jax

        return jax.random.bits(seed, (count,), "uint32")
    import torch

    # A hashed counter, as PyTorch's generators take their seed on the host.
    first, second = seed.long()
    x = torch.arange(count, device=seed.device) + (first * 0x2C1B3C6D + second * 0x4F1BBCDD)
    x = x & _LOW_32
    for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        x = (x ^ (x >> shift)) * factor & _LOW_32
    return x ^ (x >> 15)


@dataclasses.dataclass
class _Kernels:
    may_draw: bool = False


# Not one for each thread: PyTorch runs a GPU's backward pass in a thread of its own.
_KERNELS = _Kernels()


def kernels_may_draw() -> bool:
    """Whether PyTorch's own generator, which its attention kernels use, follows a saved seed."""
    return _KERNELS.may_draw


@contextlib.contextmanager
def letting_kernels_draw(allowed: bool) -> Iterator[None]:
    before, _KERNELS.may_draw = _KERNELS.may_draw, allowed
    try:
        yield
    finally:
        _KERNELS.may_draw = before


def seeding_kernels(model: keras.Model, train_function: Callable[[Any], Any]) -> Any:
    """Wraps a train function, so that dropout inside PyTorch's kernels follows the model's seeds.

    Each step adds 1 to the model's first seed, and seeds the GPU's generator with it. The host
    reads that seed once and then counts along, so wrap anew whenever it may have been loaded.
    """
    if NAME != "torch" or not compiling.has_accelerator():
        return train_function
    import torch

    train_function = getattr(train_function, "unseeded", train_function)
    state = next(iter(seeds_of(model)), None)
    if state is None:
        return train_function
    device, number = state.value.device, None
    generators = torch.cuda.default_generators
    generator = generators[device.index] if device.type == "cuda" else torch.default_generator

    def run(batches: Any) -> Any:
        nonlocal number
        number = 1 + (int(state.value[0]) if number is None else number)
        state.assign(state.value + ops.arange(1, -1, -1, dtype=state.dtype))
        before = generator.get_state()
        generator.manual_seed(number)
        try:
            with letting_kernels_draw(True):
                return train_function(batches)
        finally:
            generator.set_state(before)

    vars(run)["unseeded"] = train_function
    return run
