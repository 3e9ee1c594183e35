"""The manual's samples run, on the files that they name, with shallow models and short fits."""

import inspect
import re
import shlex
from pathlib import Path

import pytest
import typer
from PIL import Image

from docs.generate import model_table, reference
from tests import tiny
from tests.helpers import BACKEND, ROOT, randomize
from zoo.cli.__main__ import app
from zoo.configs.base import Config
from zoo.models.base import ZooModel

pytestmark = pytest.mark.one_backend

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "tutorials/README.md"]
REVIEWS = "Dull.,neg,3,1\nFine.,pos,2,4\n"
FILES = {
    **dict.fromkeys(["reviews.csv", "held_out.csv"], "text,label,price,stars\n" + 3 * REVIEWS),
    "train.en": "A dog runs.\n",
    "train.de": "Ein Hund rennt.\n",
    "cola.tsv": "a\t1\t\tDogs run.\n",
    "a.tsv": "a\tDogs\trun.\tfly.\tread.\t0\n",
    "glove.6B.100d.txt": "the 0.1 0.2\ndog 0.3 0.4\n",
}


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def with_needs(page):
    needs_hub = re.search(r'"[\w-]+/[a-z]\w*-|"distilbert/', "".join(samples(page, "python")))
    return pytest.param(page, marks=[pytest.mark.hub] if needs_hub else [], id=page.name)


def one_layer_deep(config):
    stacks = vars(config).keys() & {"num_layers", "encoder_layers", "decoder_layers"}
    return config.replace(**{name: min(1, getattr(config, name)) for name in stacks})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*were cut there")
@pytest.mark.parametrize("page", [with_needs(page) for page in PAGES if samples(page, "python")])
def test_python_samples_run(page, tmp_path, monkeypatch, eager, shallow_hub):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    for name in ("photo.jpg", "dog.jpg", "flowers/rose/1.jpg", "flowers/iris/1.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16)).save(name)
    if page.name == "savedmodel.md":
        pytest.importorskip("tensorflow" if BACKEND == "tensorflow" else "the TensorFlow backend")
        tiny.translator()[0].export("served/1", "savedmodel", beam_size=1)
    if page.name == "export.md":
        pytest.importorskip("onnx")
        randomize(tiny.classifier()[0]).save("reviews.keras")
    of_size = Config.of_size.__func__  # Time goes into tracing each layer.
    shallow = classmethod(lambda *x, **more: one_layer_deep(of_size(*x, **more)))
    monkeypatch.setattr(Config, "of_size", shallow)
    fit = ZooModel.fit
    monkeypatch.setattr(ZooModel, "fit", lambda *x, **more: fit(*x, **{**more, "steps": 1}))
    exec("".join(samples(page, "python")), {})


def test_every_command_in_the_manual_is_understood():
    text = "".join(sample for page in PAGES for sample in samples(page, "sh"))
    lines = re.findall(r"^keras-attn ([^<#\n]*)", text.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 15
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("keras-attn", words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_model_table_is_the_registrys():
    assert model_table.PAGE.read_text("utf-8") == model_table.page()


@pytest.mark.parametrize("name", reference.NAMES)
def test_a_public_name_has_its_arguments_and_an_example(name):
    value = reference.NAMES[name]
    assert ">>>" in value.__doc__
    for each in [value, *(getattr(value, method) for method in reference.methods(value))]:
        if isinstance(each, type) and issubclass(each, BaseException):
            continue
        is_config = isinstance(each, type) and issubclass(each, Config)
        text = " ".join(x.__doc__ or "" for x in (each.__mro__ if is_config else [each]))
        arguments = inspect.signature(each).parameters.keys() - {"self", "args", "kwargs"}
        assert {x for x in arguments if not re.search(rf"\b{x}\b", text)} == set(), each
