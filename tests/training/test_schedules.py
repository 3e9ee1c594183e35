import itertools

import keras
import numpy as np
import pytest

import keras_attn as ka
from keras_attn.training import schedules

X = np.ones((8, 1), "float32")


def climber(learning_rate=1.0):
    """A model whose one weight rises by the learning rate at each step."""
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), dense])
    model.compile(keras.optimizers.SGD(learning_rate), lambda y, found: -found)
    return model


def height(model):
    return model.get_weights()[0].item()


def test_the_schedule_of_the_paper():
    schedule = ka.WarmupSchedule(512)
    for n in (1, 100, 4000, 100_000):
        assert float(schedule(n - 1)) == pytest.approx(512**-0.5 * min(n**-0.5, n / 4000**1.5))


def test_a_budget_in_epochs_warms_up_and_falls_to_zero():
    model, heights = climber(), [0.0]
    record = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: heights.append(height(record.model))
    )
    budget = ka.TrainingBudget(warmup_steps=2)
    model.fit(X, X, batch_size=1, epochs=2, callbacks=[budget, record], verbose=0)
    assert np.diff(heights) == pytest.approx([0.5, *(1 - np.arange(1, 16) / 16)], abs=1e-5)
    assert float(model.optimizer.learning_rate) == 1


def test_a_budget_in_minutes_stops_in_time(monkeypatch):
    class Clock:
        monotonic = itertools.count(step=6).__next__

    monkeypatch.setattr(schedules, "time", Clock)
    model, budget = climber(), ka.TrainingBudget(minutes=1, warmup_steps=1)
    model.fit(X, X, batch_size=2, epochs=1000, callbacks=[budget], verbose=0)
    assert int(model.optimizer.iterations) == 10
    assert height(model) == pytest.approx(sum(1 - np.arange(10) / 10))


def test_a_budget_refuses_a_second_schedule():
    with pytest.raises(ValueError, match="schedule of its own"):
        climber(ka.WarmupSchedule(8)).fit(X, X, callbacks=[ka.TrainingBudget()], verbose=0)


def test_averaging_the_last_epochs():
    model = climber()
    model.fit(X, X, epochs=5, callbacks=[ka.AverageWeights(last=3)], verbose=0)
    assert height(model) == pytest.approx((3 + 4 + 5) / 3)


def test_averaging_files(tmp_path):
    model = climber()
    paths = [tmp_path / name for name in ("a.weights.h5", "b.weights.h5", "c.weights.h5")]
    for path, value in zip(paths, (1.0, 2.0, 6.0), strict=True):
        model.set_weights([np.full((1, 1), value)])
        model.optimizer.build(model.trainable_variables)
        model.save_weights(path)
    ka.average_weights(model, paths)
    assert height(model) == pytest.approx(3)
    with pytest.raises(OSError, match="missing"):
        ka.average_weights(model, [paths[0], tmp_path / "missing.weights.h5"])
    assert height(model) == pytest.approx(3)
