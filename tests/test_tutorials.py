"""Each tutorial's code runs on a little data, and its notebook holds the results of that code."""

import ast
import functools
import gzip
import itertools
import os
import sys
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest

import keras_attn as ka
import zoo
from tests.helpers import BACKEND, two_replicas
from tutorials import run
from zoo.loading import load
from zoo.models.base import ZooModel

pytestmark = pytest.mark.one_backend
each_script = pytest.mark.parametrize("script", run.SCRIPTS, ids=lambda script: script.stem)

SMALLER = {
    "LENGTHS": [128],
    "PARITY_LENGTHS": [16],
    "RECALL_LENGTHS": [8],
    "ROW": 256,
    "STEPS": 5,
    "TIMED_LENGTHS": [16],
}
# Enough for two classes, or for some names. Other files give 12.
LINES = {"train.csv": 170, "test.csv": 60, "en_ewt-ud-dev.iob2": 300}


def with_smaller_constants(script):
    tree = ast.parse(script.read_text("utf-8"))
    for node in tree.body:
        if isinstance(node, ast.Assign) and (name := ast.unparse(node.targets[0])) in SMALLER:
            node.value = ast.parse(repr(SMALLER[name]), mode="eval").body
    return compile(tree, script, "exec")


def first_lines(*, origin, cache_subdir):
    name = origin.rpartition("/")[2]
    (source,) = Path(os.environ["KERAS_ATTN_DATA"], Path(cache_subdir).name).glob(f"{name}*")
    with (gzip.open if source.suffix == ".gz" else open)(source, "rb") as file:
        Path(name).write_bytes(b"".join(itertools.islice(file, LINES.get(name, 12))))
    return name


@pytest.fixture
def little_data(monkeypatch, data_folder):
    whole = zoo.ParallelText.multi30k

    def multi30k(split="train"):
        return zoo.ParallelText(itertools.islice(whole(split), 1000 if split == "train" else 4))

    clothes = np.random.default_rng(0).integers(0, 256, (10, 28, 28), "uint8"), np.arange(10)
    monkeypatch.setattr(zoo.ParallelText, "multi30k", multi30k)
    monkeypatch.setattr(keras.utils, "get_file", first_lines)
    monkeypatch.setattr(keras.datasets.fashion_mnist, "load_data", lambda: (clothes, clothes))


@pytest.fixture
def one_step(monkeypatch):
    fit, evaluate, zoo_fit = keras.Model.fit, keras.Model.evaluate, ZooModel.fit

    @functools.wraps(fit)  # Our models read its signature.
    def one_batch(model, *arguments, **options):
        short = {} if isinstance(model, ZooModel) else {"epochs": 1, "steps_per_epoch": 1}
        return fit(model, *arguments, **{**options, **short})

    @functools.wraps(evaluate)
    def on_one_batch(model, *arguments, **options):
        return evaluate(model, *arguments, **{**options, "steps": 1})

    monkeypatch.setattr(keras.Model, "fit", one_batch)
    monkeypatch.setattr(keras.Model, "evaluate", on_one_batch)
    monkeypatch.setattr(ZooModel, "fit", lambda *x, **more: zoo_fit(*x, **{"steps": 1, **more}))


@pytest.mark.hub
@pytest.mark.skipif(BACKEND != "tensorflow", reason="one of them is about TensorFlow")
@pytest.mark.filterwarnings("ignore::zoo.DataWarning")
@pytest.mark.usefixtures("little_data", "one_step", "shallow_hub")
@each_script
def test_it_runs(script, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().canvas.draw())
    if "MirroredStrategy" in script.read_text("utf-8"):  # The tests have split the CPU already.
        tf, strategy = sys.modules["tensorflow"], two_replicas()
        monkeypatch.setattr(tf.config, "set_logical_device_configuration", lambda *_: None)
        monkeypatch.setattr(tf.distribute, "MirroredStrategy", lambda _: strategy)
    else:
        request.getfixturevalue("eager")
    if "safetensors" in script.read_text("utf-8"):  # It reads all the weights itself.
        monkeypatch.setattr(zoo, "load", load)
    exec(with_smaller_constants(script), {})
    plt.close("all")


@each_script
def test_its_notebook_has_its_text_and_the_results_of_its_code(script):
    stored = nbformat.read(run.notebook_path(script), 4)
    assert stored == run.with_stored_results(script), "Run tutorials/run.py."
    kinds = {output.output_type for cell in run.code_of(stored) for output in cell.outputs}
    assert kinds
    assert "error" not in kinds
    assert run.notebook_path(script).stat().st_size < 200_000


@each_script
def test_it_uses_only_public_names(script):
    public = {"ka": ka.__all__, "zoo": zoo.__all__}
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.module.startswith(("keras_attn", "zoo"))
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            assert node.attr in public.get(getattr(node.value, "id", None), [node.attr])
