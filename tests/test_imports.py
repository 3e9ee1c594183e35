"""Imports point one way: command line -> zoo -> keras_attn -> Keras's public API."""

import ast

import pytest

import keras_attn as ka
import zoo
from tests.helpers import BACKEND, ROOT, run_python

BACKENDS = ("tensorflow", "jax", "torch")
FORBIDDEN = {
    "keras_attn": ("zoo", "keras_attn_cli", "keras.src"),
    "keras_attn/functional": ("keras_attn.layers", "keras_attn.decoding", "keras_attn.training"),
    "keras_attn/layers": ("keras_attn.decoding", "keras_attn.training"),
    "keras_attn/decoding": ("keras_attn.layers", "keras_attn.training"),
    "keras_attn/training": ("keras_attn.layers", "keras_attn.decoding"),
    "keras_attn/plots": ("keras_attn.layers", "keras_attn.decoding", "keras_attn.training"),
    "zoo": ("keras_attn_cli", "keras.src", "transformers"),
    "zoo/data": (
        "zoo.translator",
        "zoo.bert",
        "zoo.vit",
        "zoo.checkpoints",
        "zoo.model",
        "zoo.loading",
    ),
    "zoo/checkpoints": ("zoo.translator", "zoo.bert", "zoo.vit", "zoo.model", "zoo.loading"),
    "zoo/translator": ("zoo.bert", "zoo.vit", "zoo.loading"),
    "zoo/bert": ("zoo.translator", "zoo.vit", "zoo.loading"),
    "zoo/vit": ("zoo.translator", "zoo.bert", "zoo.loading"),
    "keras_attn_cli": ("keras.src", *BACKENDS),
}


def imports(folder):
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, path
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_directions(folder):
    assert [found for found in imports(folder) if is_within(found[1], FORBIDDEN[folder])] == []


@pytest.mark.parametrize(
    ("folder", "package"), [("zoo", ka), ("keras_attn_cli", ka), ("keras_attn_cli", zoo)]
)
def test_only_public_names_cross_packages(folder, package):
    public = {package.__name__, *(f"{package.__name__}.{name}" for name in package.__all__)}
    assert {name for _, name in imports(folder) if is_within(name, [package.__name__])} <= public


def test_one_folder_knows_the_backends():
    users = {path.parent for path, name in imports("keras_attn") if is_within(name, BACKENDS)}
    assert users == {ROOT / "keras_attn/backend"}


@pytest.mark.parametrize("package", [ka, ka.plots, zoo])
def test_public_names_have_docstrings(package):
    assert [name for name in package.__all__ if not getattr(package, name).__doc__] == []


@pytest.mark.skipif(BACKEND != "jax", reason="about the JAX backend")
def test_jax_needs_no_tensorflow():
    printed = run_python("""
import sys
sys.modules["tensorflow"] = None
import zoo
corpus = zoo.ParallelText([("one", "eins"), ("two", "zwei")])
model = zoo.Translator.from_corpus(corpus, encoder_layers=1, decoder_layers=1, optimizer="adam")
model.compile()
model.fit(corpus, epochs=30, verbose=0)
print(model.translate("two", beam_size=1))
""")
    assert printed == "zwei\n"
