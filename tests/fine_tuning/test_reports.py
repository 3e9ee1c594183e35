"""`score` in detail, its pictures, and the head that a new model starts with."""

import json

import numpy as np
import pytest

import keras_attn as ka
import zoo
from tests import tiny
from tests.helpers import assert_close, normal, randomize
from zoo.training import head_start, monitors

pytestmark = pytest.mark.one_backend

TEXTS = tiny.sentences(40)


def test_classes_confusion_and_mistakes_are_scikit_learns():
    metrics = pytest.importorskip("sklearn.metrics")
    names, expected = ["a", "$b$", "c"], [["a", "$b$", "c"][len(x) % 3] for x in TEXTS]
    model = randomize(tiny.bert("classify", labels=names)[0], 0.6)
    logits = model.predict(TEXTS, verbose=0)
    model.head.project.bias.assign_sub(logits.mean(axis=0))
    report, results = model.score(zoo.LabelledTexts(TEXTS, expected)), model.classify(TEXTS)
    found = [one.label for one in results]
    assert len(set(found)) > 1

    theirs = metrics.precision_recall_fscore_support(expected, found, labels=names, zero_division=0)
    ours = np.array([[*vars(report.classes[name]).values()] for name in names]).T
    assert_close(ours, np.array(theirs) * [[100], [100], [100], [1]])
    matrix = metrics.confusion_matrix(expected, found, labels=names)
    picture = ka.plots.confusion(report).axes[0].images[0].get_array()
    assert_close(np.array(picture), matrix / matrix.sum(axis=1, keepdims=True))
    wrong = [i for i in range(40) if found[i] != expected[i]]
    chances = [results[x.index].scores[x.expected] for x in report.mistakes]
    assert sorted(x.index for x in report.mistakes) == wrong
    assert (np.diff(chances) > -1e-6).all()
    assert repr(report.mistakes[0].input) in str(report)
    assert json.loads(json.dumps(report)).keys() == {"accuracy", "macro_f1", "matthews"}


def test_a_taggers_classes_are_its_entity_types():
    model = tiny.bert("tag", labels=["B-X", "O", "B-Y"])[0]
    model.head.project.bias.assign(np.array([9, 0, 0], "float32"))
    data = zoo.TaggedSentences([(["dog"], ["B-X"]), (["red", "cat"], ["B-Y", "O"])])
    report = model.score(data)
    assert report.classes["X"] == zoo.ClassScores(100 / 3, 100, 50, 1)
    assert report.mistakes == [zoo.Mistake(1, "red cat", ["Y: red"], ["X: red", "X: cat"], 3)]
    assert set(monitors.score_names(model, data)) == report.keys()


def test_curves_leave_gaps_out():
    nan = float("nan")
    columns = {"step": [50, 80, 100], "loss": [3, 2, 1], "val_loss": [nan, 5, nan]}
    lines = ka.plots.curves(columns).axes[0].lines
    assert [line.get_xydata().tolist() for line in lines] == [
        [[50, 3], [80, 2], [100, 1]],
        [[80, 5]],
    ]


@pytest.mark.parametrize("kind", ["softmax", "sigmoid", "squares"])
def test_the_probe_is_scikit_learns_regression(kind):
    linear = pytest.importorskip("sklearn.linear_model")
    x, weights = 5 + normal(60, 4), np.tile([0.5, 1.5], 30)
    spread, y = x.var(axis=0).sum(), x[:, :3] + normal(60, 3)
    if kind == "squares":
        targets, theirs = 1000 * y[:, :1], linear.Ridge(0.1 * spread)
        expected = theirs.fit(x, targets[:, 0], weights).predict(x)[:, None] / 1000
    else:
        classes = y.argmax(axis=1) if kind == "softmax" else y[:, 0] > 5
        targets = np.eye(3)[classes] if kind == "softmax" else 1.0 * classes[:, None]
        theirs = linear.LogisticRegression(C=10 / spread, tol=1e-8).fit(x, classes, weights)
        expected = theirs.decision_function(x).reshape(targets.shape)
    kernel, bias = head_start.probe(x, targets.astype("float32"), weights, kind)
    assert_close((x @ kernel + bias) / (1000 if kind == "squares" else 1), expected, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_a_new_head_starts_as_a_fit_unless_the_optimizer_is_the_users(activation, tmp_path, eager):
    texts = tiny.sentences(300)
    sizes = {"dim": 32, "pooler_activation": activation}
    randomize(tiny.bert(**sizes)[0], 0.15).save(tmp_path / "m.keras")
    data = zoo.LabelledTexts(texts, [text.count("dog") > text.count("cat") for text in texts])
    found = []
    for optimizer in (None, "sgd"):
        model = zoo.load(tmp_path / "m.keras", "classify", data.labels, learning_rate=1e-9)
        model.compile(optimizer)
        model.fit(data, steps=3, verbose=0)
        found.append(model.score(data)["matthews"])
    assert found[0] > 55 > 30 > found[1]


@pytest.mark.hub
def test_before_any_step_it_is_near_logistic_regression_on_the_vectors(data_folder):
    linear = pytest.importorskip("sklearn.linear_model")
    examples = list(zoo.LabelledTexts.from_file(data_folder / "banking77/train.csv.gz"))
    train, held = (zoo.LabelledTexts(examples[start::15]) for start in (0, 5))
    model = zoo.load("sentence-transformers/all-MiniLM-L6-v2", "classify", train.labels)
    (x, y), (new_x, new_y) = (zip(*part, strict=True) for part in (train, held))
    baseline = linear.LogisticRegression(C=30).fit(model.embed(x), y)
    start = head_start.HeadStart(train, head_start.Weights(), None, None)
    start.set_model(model)
    start.set_params({"verbose": 0})
    start.on_train_begin()
    assert model.score(held)["accuracy"] > 100 * baseline.score(model.embed(new_x), new_y) - 4
