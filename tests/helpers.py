import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

ROOT = Path(__file__).parent.parent
BACKEND = keras.backend.backend()
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT), "KERAS_BACKEND": BACKEND}


def array(x):
    x = keras.ops.convert_to_numpy(x)
    return x.astype("float32") if x.dtype.name in ("float16", "bfloat16") else x


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def lengths_mask(lengths, size):
    return np.arange(size) < np.array(lengths)[:, None]


def assert_close(actual, expected, tolerance=2e-5):
    actual, expected = array(actual), array(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance, equal_nan=False)


def randomize(layer, scale=0.3):
    """Biases start at 0 and gains at 1, where leaving one out would not show."""
    chance = np.random.default_rng(1)
    layer.set_weights([w + scale * chance.normal(size=w.shape) for w in layer.get_weights()])
    return layer


def run_python(code, *arguments):
    """Runs code in a new process, and returns what it printed."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def execute(mode, function, *arrays):
    """Runs a function eagerly, as a graph of unknown batch and length, or under XLA."""
    if mode == "eager" or BACKEND == "torch":
        return function(*map(keras.ops.convert_to_tensor, arrays))
    if BACKEND == "jax":
        import jax

        def stateless(*tensors):
            with keras.StatelessScope():
                return function(*tensors)

        return jax.jit(stateless)(*arrays)
    import tensorflow as tf

    specs = [tf.TensorSpec((None, None, *x.shape[2:]), x.dtype) for x in arrays]
    return tf.function(function, specs, autograph=False, jit_compile=mode == "xla")(*arrays)


# JAX compiles each eager operation, which for a whole layer takes far longer than one program.
QUICKEST = "xla" if BACKEND == "jax" else "eager"
COMPILED = "graph" if BACKEND == "tensorflow" else QUICKEST
MODES = {"tensorflow": ["eager", "graph", "xla"], "jax": ["eager", "xla"], "torch": ["eager"]}[
    BACKEND
]
