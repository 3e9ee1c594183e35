import contextlib
import functools
import os
import re
import sys

import keras
import pytest

import keras_attn as ka
import zoo
from tests import shallow
from zoo.cli.__main__ import main
from zoo.models.base import ZooModel


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in a folder with a few files."""
    monkeypatch.chdir(tmp_path)
    files = {"a.en": "one\ntwo\n", "a.de": "eins\nzwei\n", "short.de": "eins\n", "empty": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["keras-attn", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def eager(monkeypatch):
    """For a few steps of a zoo model, which take less time than tracing one."""
    if keras.backend.backend() == "tensorflow":
        untraced = functools.partialmethod(ZooModel.compile, run_eagerly=True)
        monkeypatch.setattr(ZooModel, "compile", untraced)


@pytest.fixture
def readable_values():
    """On a GPU, PyTorch reads no value back, so it gives NaN for an error and skips no tile."""
    with ka.on_cpu() if keras.backend.backend() == "torch" else contextlib.nullcontext():
        yield


@pytest.fixture
def shallow_hub(monkeypatch, tmp_path_factory):
    """`zoo.load` gives one block of a model on the hub, as time goes into each layer."""
    load = zoo.load

    def load_shallow(name, *arguments, **settings):
        if re.fullmatch(r"[\w-]+/[\w.-]+", str(name)) and not os.path.exists(name):
            name = shallow.checkpoint(name, tmp_path_factory.getbasetemp() / "shallow")
            settings |= {"freeze": True} if settings.get("freeze") else {}
        return load(name, *arguments, **settings)

    monkeypatch.setattr(zoo, "load", load_shallow)
