# %% [markdown]
# # Several devices, a crash, and a server
#
# You will train a classifier on two devices, pull the plug on a run and resume it, and export it
# for TensorFlow Serving. Each time, you will check that the result has not changed.
#
# **Time:** about 7 minutes on one CPU core. **Downloads:** a model of 90 MB, and banking77
# (Casanueva et al. 2020). It needs the TensorFlow backend.
#
# With no second GPU at hand, we split the CPU in two. That must come before any tensor is made, so
# start with a fresh kernel.

# %%
import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tensorflow as tf

import zoo

two = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)

STEPS = 100
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
URL = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data"
train, test = (
    pd.read_csv(keras.utils.get_file(origin=f"{URL}/{name}", cache_subdir="datasets/banking77"))
    for name in ("train.csv", "test.csv")
)


def new_model(optimizer=None, **settings):
    keras.utils.set_random_seed(0)
    model = zoo.load(ENCODER, task="classify", labels=sorted(set(train.category)), **settings)
    model.compile(optimizer)
    return model


def largest_gap(a, b):
    return max(abs(x - y).max() for x, y in zip(a.get_weights(), b.get_weights(), strict=True))


# %% [markdown]
# ## Two devices
#
# Each device holds a copy of the model and takes half of each batch, and their gradients are added
# up. All that you do is make the model inside the strategy's scope. For a model of your own, wrap
# it in `ka.TokenModel` there. Dropout is off for this comparison, as each device draws its own.

# %%
no_dropout = {"dropout": 0.0, "attention_dropout": 0.0, "head_dropout": 0.0}
single = new_model(keras.optimizers.SGD(0.1), **no_dropout)
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    shared = new_model(keras.optimizers.SGD(0.1), **no_dropout)
shared.set_weights(single.get_weights())


def losses_of(model):
    losses = []
    keep = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: losses.append(logs["loss"])
    )
    keras.utils.set_random_seed(1)  # The same batches.
    model.fit(train.text, train.category, steps=STEPS // 5, callbacks=[keep])
    return losses


curves = pd.DataFrame({"one device": losses_of(single), "two devices": losses_of(shared)})
curves.plot(figsize=(5, 3), style=["-", "o"], xlabel="step", ylabel="loss")
plt.show()
print(f"The weights differ by at most {largest_gap(single, shared):.1g}.")

# %% [markdown]
# `ka.Devices.find()` picks the strategy for you: all local GPUs, or the cluster of machines that
# `TF_CONFIG` describes.
#
# ## A crash
#
# With `checkpoints`, `fit` saves all that the next step depends on: the weights, the optimizer, the
# seeds of dropout and the place in the data. We let one run finish, and pull the plug on another.

# %%
unbroken = new_model()
unbroken.fit(train.text, train.category, steps=STEPS)


class PowerCut(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if int(self.model.optimizer.iterations) == STEPS // 2:
            raise RuntimeError("The power is cut")


checkpoints = zoo.Checkpoints("run", every_steps=STEPS // 5)
checkpoints.clear()
run = {"x": train.text, "y": train.category, "steps": STEPS, "checkpoints": checkpoints}
try:
    new_model().fit(**run, callbacks=[PowerCut()])
except RuntimeError as error:
    print(f"\n{error}, and {checkpoints.latest} is left.")

# %% [markdown]
# To go on, run the same code again. On a CPU, the result is the unbroken run's, bit for bit.

# %%
model = new_model()
model.fit(**run)
print(f"Went on from step {checkpoints.resumed_step}; the gap is {largest_gap(model, unbroken)}.")

# %% [markdown]
# ## Export
#
# A SavedModel has the tokenizer in its graph, so it takes plain text. We call it as a server would,
# on the whole test set.

# %%
model.export("intents/1", format="savedmodel")
serve = tf.saved_model.load("intents/1").signatures["serving_default"]
answers = [serve(text=tf.constant(texts)) for texts in np.array_split(test.text.to_numpy(), 50)]
labels = [label.decode() for answer in answers for label in answer["label"].numpy()]
print(f"served: {(test.category == labels).mean():.2%} are right")
print(f"Keras:  {model.score(test.text, test.category)['accuracy']:.2f}%")

# %% [markdown]
# TensorFlow Serving takes the folder above the version number. We have not run this step.
#
# ```sh
# docker run -p 8501:8501 -v "$PWD/intents:/models/intents" -e MODEL_NAME=intents tensorflow/serving
# curl -d '{"inputs": {"text": ["Where is my card?"]}}' localhost:8501/v1/models/intents:predict
# ```
