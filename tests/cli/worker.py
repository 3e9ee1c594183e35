"""What each of two workers does with the Python API; with no TF_CONFIG, what one device does."""

import json
from pathlib import Path

import keras
import numpy as np

import keras_attn as ka
from tests import tiny


def results(devices):
    import tensorflow as tf

    found = {}
    for kind in (tiny.classifier, tiny.vit):
        with devices.scope():
            keras.utils.set_random_seed(0)
            model, corpus = kind()
            model.compile(keras.optimizers.SGD(0.1, clipnorm=0.5, gradient_accumulation_steps=2))
        logs = model.fit(corpus, batch_size=4, epochs=2, validation_data=corpus, verbose=0).history
        weights = np.concatenate([weight.ravel() for weight in model.get_weights()])
        found[kind.__name__] = [*np.ravel(list(logs.values())), *weights.tolist()]

    # Each example has a weight of its own, which counts how often it is seen.
    with devices.scope():
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        counter = ka.TokenModel(keras.Sequential([keras.Input((7,)), dense]))
        counter.compile(keras.optimizers.SGD(1.0), _Sum(reduction="sum"))
    x, y, index = np.eye(7, dtype="float32"), np.zeros(7, "float32"), int(not devices.is_chief)
    keras.utils.set_random_seed(index)
    counter.fit(x, y, batch_size=3, verbose=0)
    own = slice(None) if devices.workers == 1 else [slice(0, 5), slice(5, 7)][index]
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    shard = tf.data.Dataset.from_tensor_slices((x[own], y[own])).batch(2)
    counter.fit(shard.with_options(options), epochs=2, shuffle=False, verbose=0)
    found["seen"] = (-counter.get_weights()[0].ravel()).tolist()
    try:
        counter.fit(shard, shuffle=False, verbose=0)
    except ValueError as error:
        found["refusal"] = str(error)
    return found


class _Sum(keras.losses.Loss):
    def call(self, y_true, y_pred):
        return y_pred[:, 0]


if __name__ == "__main__":
    Path("found.json").write_text(json.dumps(results(ka.Devices.find())))
