"""Training steps, decoding and long attention in bfloat16, with JAX or PyTorch alone.

KERAS_BACKEND=jax python -m benchmarks.accelerator [--tiny]
"""

import argparse
import functools
import gc
import importlib.util
import os
import statistics
import timeit

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the card too.

import keras
from keras import ops

from benchmarks.accelerator import FULL, TINY, with_keras


def peak_rate(size):
    """The operations a second of a large bfloat16 product, which is all that the card can do."""
    square = ops.ones((size, size), "bfloat16")

    def products():
        for _ in range(10):
            result = ops.matmul(square, square)
        return float(result[0, 0])

    return 20 * size**3 / min(timeit.repeat(products, number=1, repeat=5))


def work_of(name, shape):
    """The name of the function that sets it up, and the arithmetic that it needs."""
    if name == "decoding":
        return "decoding", shape.forward_flops()
    if name == "long attention":  # Half of the scores are hidden.
        return "long_attention", 6.0 * shape.length * shape.dim * (4 * shape.dim + shape.length)
    return "training_step", 3 * shape.forward_flops()


def engines(kind):
    found = {
        "ours": functools.partial(getattr(with_keras, kind), ours=True),
        "Keras's layers": functools.partial(getattr(with_keras, kind), ours=False),
    }
    if importlib.util.find_spec("torch"):
        found["torch.nn"] = getattr(importlib.import_module(f"{__package__}.with_torch"), kind)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only to see that it runs")
    tiny = parser.parse_args().tiny
    keras.config.set_dtype_policy("mixed_bfloat16")
    peak = peak_rate(64 if tiny else 8192)
    print(f"On {keras.backend.backend()}, products reach {peak / 1e12:.1f} TFLOP/s.\n")
    print(
        "| work | engine | ms | ours over it | of the peak | first call, s |\n" + "|---" * 6 + "|"
    )
    for name, shape in (TINY if tiny else FULL).items():
        (kind, flops), times = work_of(name, shape), {}
        for engine, set_up in engines(kind).items():
            try:
                first, *later = timeit.repeat(set_up(shape), number=1, repeat=2 if tiny else 8)
            except Exception as error:
                if "out of memory" not in str(error).lower() or engine == "ours":
                    raise
                print(f"| {name} | {engine} | out of memory | | | |")
                continue
            finally:
                gc.collect()
            seconds = times[engine] = statistics.median(later)
            shares = f"{seconds / times['ours']:.2f} | {flops / seconds / peak:.0%}"
            print(
                f"| {name} | {engine} | {seconds * 1e3:.1f} | {shares} | {first:.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
