# %% [markdown]
# # A time series, with a part of your own
#
# You will forecast carbon dioxide at Mauna Loa half a year ahead. The model is our encoder, with a
# part that you write yourself: an attention bias that knows the seasons.
#
# **Time:** about 2 minutes on one CPU core. **Downloads:** none. The weekly readings (Keeling and
# Whorf 2004) come with `pip install statsmodels`.

# %%
import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from keras import ops
from statsmodels.datasets import co2

import keras_attn as ka

PAST, AHEAD, YEAR = 104, 26, 365.25 / 7
readings = co2.load_pandas().data.co2.dropna()
readings.plot(figsize=(6, 2.5), ylabel="CO₂, ppm")
plt.show()

# %% [markdown]
# ## Readings as tokens
#
# Some weeks have no reading. We need not fill them in, as a token's position can be its real time.
# An example is 104 readings, then 26 blank tokens at the times to forecast. Values count from the
# mean of the last four readings. We train on the years before 1990, and test on those after.

# %%
windows = np.arange(len(readings) - PAST - AHEAD + 1)[:, None] + np.arange(PAST + AHEAD)
values = readings.to_numpy("float32")[windows]
values -= (level := values[:, PAST - 4 : PAST].mean(axis=1, keepdims=True))
weeks = ((readings.index - readings.index[0]).days / 7).to_numpy("float32")[windows]
weeks -= weeks[:, PAST - 1 : PAST]

is_known = np.broadcast_to(np.arange(PAST + AHEAD) < PAST, values.shape)
tokens = np.stack([values * is_known / 3, is_known], axis=-1).astype("float32")
targets, years = values[:, PAST:], readings.index.year.to_numpy()[windows]
train, test = years[:, -1] < 1990, years[:, PAST] >= 1990

# %% [markdown]
# ## Your own part
#
# A `ScoreBias` adds a number to each attention score, from the positions of the query and the key.
# Ours favours recent keys, and those at a certain time of year, counted from the query's. Each head
# learns its own mix.


# %%
@keras.saving.register_keras_serializable("tutorial")
class Seasons(ka.ScoreBias):
    def build(self, scores_shape):
        shape, between = (scores_shape[1], 1, 1), keras.initializers.RandomUniform  # By head.
        self.strength = self.add_weight(shape, between(0, 6))
        self.phase = self.add_weight(shape, between(-np.pi, np.pi))
        self.fading = self.add_weight(shape, between(0, 3))

    def bias(self, queries, keys):
        years = (queries[:, None, :, None] - keys[:, None, None, :]) / YEAR
        season = self.strength * ops.cos(2 * np.pi * years - self.phase)
        return season - self.fading * ops.abs(years)


# %% [markdown]
# ## Train
#
# It goes where one of our position schemes would. For comparison, we also train with rotary
# positions, which must learn the seasons from the data.


# %%
def forecasts(positions):
    keras.utils.set_random_seed(0)
    x, times = keras.Input((PAST + AHEAD, 2)), keras.Input((PAST + AHEAD,))
    encoder = ka.Encoder(2, attention=ka.MultiHeadAttention(4, positions=positions), ffn_dim=32)
    hidden = encoder(keras.layers.Dense(32)(x), positions=times)
    model = keras.Model([x, times], keras.layers.Dense(1)(hidden)[:, PAST:, 0])
    model.compile(keras.optimizers.Adam(1e-2), "mae")
    budget = ka.TrainingBudget(warmup_steps=30)
    model.fit([tokens[train], weeks[train]], targets[train], epochs=12, callbacks=[budget])
    return model.predict([tokens[test], weeks[test]], verbose=0)


found = {"rotary positions": forecasts("rotary"), "our seasons": forecasts(Seasons())}

# %% [markdown]
# ## Against a baseline
#
# A forecast is only worth having if it beats the obvious one. Here that is the same week of last
# year, plus the rise since then.

# %%
year_ago = values[test, PAST - 52 :]
rise = -values[test, PAST - 56 : PAST - 52].mean(axis=1, keepdims=True)
found["last year, plus the rise"] = year_ago[:, :AHEAD] + rise

dates, last = readings.index[-AHEAD:], level[test][-1]
_, axes = plt.subplots(figsize=(8, 3), layout="constrained")
axes.plot(readings[-2 * AHEAD :], ".", color="grey", label="measured")
for name, forecast in found.items():
    axes.plot(dates, forecast[-1] + last, label=name)
axes.set(ylabel="CO₂, ppm")
axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.show()

errors = {name: abs(forecast - targets[test]).mean() for name, forecast in found.items()}
pd.Series(errors, dtype=float).to_frame("mean error, ppm").round(3)

# %% [markdown]
# Both beat the baseline, and our bias of twelve weights does about as well as rotary positions.
