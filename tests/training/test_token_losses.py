import math

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from tests.helpers import array, assert_close, normal, run_python

LABELS, LOGITS = np.array([[1, 2, 3], [4, 0, 0]]), 3 * normal(2, 3, 5)
IDS = np.array([[1, 2, 3, 4, 5, 6], [7, 8, 0, 0, 0, 0], [3, 0, 0, 0, 0, 0]])


def language_model():
    ids, embed = keras.Input((None,), dtype="int32"), ka.TokenEmbedding(9, 8, dropout=0.2)
    logits = embed.logits(ka.DecoderBlock(2, 8, dropout=0.2)(embed(ids)))
    model = ka.TokenModel(keras.Model(ids, logits))
    optimizer = keras.optimizers.Adam(ka.WarmupSchedule(8, warmup_steps=10), epsilon=1e-3)
    model.compile(
        optimizer, ka.TokenCrossentropy(0.1), metrics=[ka.TokenAccuracy(), ka.Perplexity()]
    )
    return model


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("pads", [0, 6])
def test_uniform_logits_cost_ln_4(pads, smoothing):
    labels, logits = np.array([[1, 2] + [0] * pads]), np.zeros((1, 2 + pads, 4), "float32")
    assert float(ka.TokenCrossentropy(smoothing)(labels, logits)) == pytest.approx(math.log(4))
    assert float(ka.Perplexity()(labels, logits)) == pytest.approx(4)
    assert float(ka.TokenAccuracy()(labels, logits)) == 0


@pytest.mark.parametrize("weight", [None, np.array([2.0, 0.5]), abs(normal(2, 3))])
def test_value_and_gradient_match_the_definition(weight):
    probs = np.exp(LOGITS.astype("float64")) / np.exp(LOGITS).sum(-1, keepdims=True)
    targets = 0.8 * np.eye(5)[LABELS] + 0.2 / 5
    share = (LABELS != 0) * (1.0 if weight is None else weight.reshape(2, -1))
    share /= share.sum()

    def loss(logits):
        return ka.TokenCrossentropy(0.2)(LABELS, logits, weight)

    assert_close(loss(LOGITS), (-(targets * np.log(probs)).sum(-1) * share).sum())
    gradient = ops.grad(loss)(ops.convert_to_tensor(LOGITS))
    assert_close(gradient, (probs - targets) * share[..., None])
    accuracy = ((LOGITS.argmax(-1) == LABELS) * share).sum()
    assert_close(ka.TokenAccuracy()(LABELS, LOGITS, weight), accuracy)


@pytest.mark.parametrize("kind", [ka.TokenCrossentropy, ka.TokenAccuracy, ka.Perplexity])
@pytest.mark.usefixtures("readable_values")
def test_labels_may_be_floats_but_not_fractions(kind):
    assert_close(kind()(LABELS * 1.0, LOGITS), kind()(LABELS, LOGITS))
    for labels in (LABELS / 5, ops.convert_to_tensor(LABELS / 5), LABELS * (1 - 1e-12)):
        with pytest.raises(ValueError, match="`y_true` must have no fraction"):
            kind()(labels, LOGITS)
    with pytest.raises(ValueError, match="`pad_id` must have no fraction"):
        kind(pad_id=0.5)


@pytest.mark.usefixtures("readable_values")
def test_edge_cases():
    loss = ka.TokenCrossentropy()
    assert float(loss(0 * LABELS, LOGITS)) == 0
    assert float(loss(np.array([[1]]), np.array([[[1000.0, 0.0]]]))) == pytest.approx(1000)
    ignoring = ka.TokenCrossentropy(pad_id=-100)
    assert_close(ignoring(np.where(LABELS, LABELS, -100), LOGITS), loss(LABELS, LOGITS))
    with pytest.raises(ValueError, match="from 0 to 4"):
        loss(LABELS + 1, LOGITS)
    with pytest.raises(ValueError, match="`y_true` must have shape"):
        loss(np.eye(5)[LABELS], LOGITS)


def test_the_labels_decide_what_counts_not_the_mask_of_the_inputs():
    embed = ka.TokenEmbedding(5, 4)
    logits = embed.logits(embed(np.array([[0, 1, 2], [0, 4, 3]])))
    assert_close(
        ka.TokenCrossentropy()(LABELS, logits), ka.TokenCrossentropy()(LABELS, array(logits))
    )


def test_evaluate_does_not_depend_on_the_batch_size():
    model, labels = language_model(), np.where(IDS, IDS[:, :1], 0)
    logits = array(model(IDS))
    expected = [
        float(measure(labels, logits))
        for measure in (ka.TokenCrossentropy(0.1), ka.TokenAccuracy(), ka.Perplexity())
    ]
    assert 0 < expected[1] < 1
    for size in (1, 2, 3):
        found = model.evaluate(IDS, labels, batch_size=size, verbose=0)
        assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_a_new_process_takes_the_same_next_step(tmp_path):
    model = language_model()
    model.train_on_batch(IDS, IDS)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "ids.npy", IDS)
    before = model.predict_on_batch(IDS)
    model.train_on_batch(IDS, IDS)
    printed = run_python(
        """
import os, sys, keras, keras_attn, numpy as np
os.chdir(sys.argv[1])
model, ids = keras.saving.load_model("model.keras"), np.load("ids.npy")
before = model.predict_on_batch(ids)
model.train_on_batch(ids, ids)
np.save("logits.npy", [before, model.predict_on_batch(ids)])
print(sum(tuple(weight.shape) in ((9, 8), (8, 9)) for weight in model.weights))
""",
        tmp_path,
    )
    after = model.predict_on_batch(IDS)
    assert abs(after - before).max() > 0.01
    assert_close(np.load(tmp_path / "logits.npy"), np.stack([before, after]))
    assert printed.split() == ["1"]  # The embedding is still tied.


def test_a_banned_padding_token_costs_nothing():
    logits = np.where(np.arange(4) == 0, -np.inf, np.zeros((1, 3, 4))).astype("float32")
    assert float(ka.TokenCrossentropy()(np.array([[1, 2, 0]]), logits)) == pytest.approx(np.log(3))
