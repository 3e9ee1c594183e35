"""What all formats share: the check, the refusals, and serving without Keras."""

import json

import pytest

import zoo
from keras_attn.backend import compiling
from tests import tiny
from tests.helpers import BACKEND, randomize, run_python
from zoo.export import trials
from zoo.files import MARK

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::zoo.DataWarning")]
for name in ("onnx", "onnxruntime", "ctranslate2"):
    pytest.importorskip(name)


@pytest.fixture(scope="module")
def classifier():
    return randomize(tiny.classifier()[0])


@pytest.mark.slow
def test_the_command_serves_without_keras(command, classifier, tmp_path):
    classifier.save("c.keras")
    randomize(tiny.translator(dim=32)[0], 0.1).save("t.keras")
    code, printed, said = command("export c.keras --format onnx --output c --json")
    assert (code, json.loads(printed)["same"]) == (0, 100), said
    flags = "--format ctranslate2 --quantize int8 --samples a.en --prefix old --beam-size 1"
    code, _, said = command(f"export t.keras --output t {flags}")
    assert (code, said.count("\n"), "On 2 samples" in said) == (0, 1, True), said
    (tmp_path / "a.csv").write_text("text,label\nold dog,True\nred cat,False\n")
    lines = ["classify c a.en", "evaluate c --data a.csv", "translate t a.en"]
    printed = run_python(
        """
import sys
from zoo.cli.__main__ import app
for line in sys.argv[1:]:
    app(line.split(), standalone_mode=False)
assert not {"keras", "keras_attn", "tensorflow", "torch", "jax"} & sys.modules.keys()
""",
        *lines,
    )
    expected = "".join(command(x.replace(" c ", " c.keras "))[1] for x in lines[:2])
    assert printed.splitlines() == expected.splitlines() + zoo.load("t").translate(["one", "two"])
    assert zoo.load("t").config.prefix == "old"


def test_an_export_replaces_an_export_and_nothing_else(classifier, tmp_path):
    for quantize in (None, "int8"):
        classifier.export(tmp_path / "served", "onnx", quantize=quantize)
    (tmp_path / "served/notes.txt").write_text("Mine.")
    with pytest.raises(FileExistsError, match="did not write"):
        classifier.export(tmp_path / "served", "onnx")
    served = zoo.load(tmp_path / "served", max_length=6, threads=1)
    assert served.classify("dog " * 9) == served.classify("dog " * 4)
    for call, message in (
        (lambda: zoo.load(tmp_path / "served", "tag"), "takes no 'task'"),
        (lambda: served.fit, "only its task methods"),
        (lambda: served.tag("dog"), "cannot tag"),
    ):
        with pytest.raises(zoo.InputError, match=message):
            call()
    (tmp_path / "served/model.onnx").write_bytes(b"cut")
    with pytest.raises(zoo.InputError, match=r"model\.onnx is missing, cut off"):
        zoo.load(tmp_path / "served")


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_wrong_export_replaces_nothing(classifier, quantize, tmp_path, monkeypatch):
    (path := tmp_path / "m.onnx").write_text(MARK)
    monkeypatch.setattr("zoo.export.onnx_layers.Layers._mask", lambda *_: "")
    with pytest.raises(zoo.InputError, match="logits differ from the model's by"):
        classifier.export(path, "onnx", quantize=quantize)
    assert [child.read_text() for child in tmp_path.iterdir()] == [MARK]


def test_an_untrained_head_is_reported(tmp_path):
    with pytest.warns(zoo.DataWarning, match="has not been trained"):
        tiny.vit()[0].export(tmp_path / "m.onnx", "onnx")


@pytest.mark.skipif(BACKEND != "tensorflow", reason="its second CPU stands in for a GPU")
def test_an_accelerator_changes_neither_the_export_nor_its_check(tmp_path, monkeypatch):
    import tensorflow as tf

    with tf.device("CPU:1"):
        model = randomize(tiny.classifier()[0])
    assert model.weights[0].value.device.endswith("CPU:1")
    seen, results = set(), trials.results

    def watched(model, *arguments):
        if isinstance(model, zoo.Bert):
            seen.update([compiling.has_accelerator(), model.weights[0].value.device[-5:]])
        return results(model, *arguments)

    monkeypatch.setattr(trials, "results", watched)
    monkeypatch.setattr(compiling, "_sees_accelerator", lambda: True)
    with tf.device("CPU:1"):
        assert model.export(tmp_path / "m.onnx", "onnx") < 1e-5
    assert seen == {False, "CPU:0"}
    assert compiling.has_accelerator()


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        (tiny.translator, "--output m.onnx", "cannot be exported as onnx. Use ctranslate2"),
        (tiny.bert, "--output served", "as savedmodel. Use onnx or litert"),
        (tiny.vit, "--output served --beam-size 2", "--beam-size does not apply"),
        (tiny.vit, "--output served --quantize int8", "--quantize does not apply"),
        (tiny.vit, "--output m.onnx --format litert", "ends in .tflite"),
        (tiny.vit, "--output .", "did not write"),
    ],
)
def test_what_is_not_supported_says_so(command, tmp_path, kind, flags, message):
    kind()[0].save("m.keras")
    before = sorted(tmp_path.iterdir())
    code, _, said = command(f"export m.keras {flags}")
    assert (code, said.count("\n"), message in said) == (1, 1, True), said
    assert sorted(tmp_path.iterdir()) == before
