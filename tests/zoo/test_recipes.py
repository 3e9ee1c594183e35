"""What the recipes do to the data and the weights."""

import re
import shutil

import keras
import numpy as np
import pytest

import zoo
from tests import tiny
from tests.helpers import array, assert_close
from zoo.training.image_batches import moved

pytestmark = pytest.mark.one_backend


def test_word_dropout_hides_only_words_and_only_in_training():
    corpus = zoo.ParallelText(zip(tiny.sentences(300), tiny.sentences(300, 1), strict=True))
    model = tiny.translator(word_dropout=0.25, batch_tokens=9000)[0]
    config, layout = model.config, model._layout(False, None)
    (clean, labels), (noisy, same) = (model._batches(corpus, layout, x)[0] for x in (False, True))
    np.testing.assert_array_equal(labels, same)
    for name in clean:
        is_word, changed = clean[name] > config.end_id, clean[name] != noisy[name]
        assert set(noisy[name][changed]) == {config.start_id}
        assert changed.sum() == changed[is_word].sum() == pytest.approx(is_word.sum() / 4, rel=0.2)


@pytest.mark.parametrize("decayed", [["kernel"], ["kernel", "table"]])
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_what_weight_decay_reaches_also_after_loading(optimizer, decayed, tmp_path):
    settings = {"optimizer": optimizer, "decay_tables": "table" in decayed}
    model = tiny.translator(weight_decay=0.5, learning_rate=0.1, **settings)[0]
    model.compile()
    model.save(tmp_path / "m.keras")
    model = zoo.load(tmp_path / "m.keras")
    before = model.get_weights()
    model.optimizer.apply([keras.ops.zeros_like(weight) for weight in model.weights], model.weights)
    for weight, old in zip(model.weights, before, strict=True):
        assert_close(array(weight), old * (0.95 if weight.name in decayed else 1))


@pytest.mark.parametrize(
    ("config", "name", "value", "needs"),
    [
        (zoo.TranslatorConfig, "relative_buckets", 8, {"positions": "relative"}),
        (zoo.TranslatorConfig, "relative_max_distance", 64, {"positions": "relative"}),
        (zoo.BertConfig, "multi_label", True, {"task": "classify", "labels": ["a", "b"]}),
        (zoo.ViTConfig, "multi_label", True, {"labels": ["a", "b"]}),
    ],
)
def test_a_setting_without_the_one_that_it_needs_is_reported(config, name, value, needs, recwarn):
    config(**{name: value}, **needs)
    assert not recwarn
    with pytest.warns(UserWarning, match=f"`{name}` has no effect.*leave `{name}` out") as caught:
        assert getattr(config(**{name: value}), name) == value
    assert caught[0].filename == __file__


def test_only_learned_positions_have_a_table_size():
    assert zoo.ViTConfig().resized(96).table_size == (224, 224)
    assert zoo.ViTConfig(positions="sinusoidal").resized(96).table_size == ()
    with pytest.warns(UserWarning, match="`table_size` has no effect"):
        zoo.ViTConfig(positions="sinusoidal", table_size=96)


def test_images_are_shifted_by_whole_pixels_and_mirrored():
    pixels = np.zeros((400, 16, 16, 1), "float32")
    pixels[:, 8, 4] = 1
    config = zoo.ViTConfig(shift=0.125, flip=True)
    _, rows, columns, _ = np.nonzero(
        moved(config, map(np.random.default_rng, range(400)), pixels) == 1
    )
    assert (len(rows), set(rows)) == (400, {6, 7, 8, 9, 10})
    assert set(columns) == {2, 3, 4, 5, 6, 9, 10, 11, 12, 13}


@pytest.mark.slow
def test_precision_and_starting_anew_on_the_command_line(command, tmp_path, eager):
    tiny.translator(optimizer="adam")[0].save("start.keras")
    line = "train translator --source a.en --target a.de --model start.keras --output m.keras"
    (tmp_path / "m.keras.checkpoints").mkdir()
    (tmp_path / "m.keras.checkpoints/step-000000001.keras").write_text("damaged")
    assert "is damaged" in command(f"{line} --steps 3")[2]
    shutil.copy("start.keras", own := "m.keras.checkpoints/step-000000002.keras")
    assert "own checkpoints" in command(f"{line} --restart --model {own}")[2]
    (tmp_path / own).unlink()
    assert command(f"{line} --steps 3 --precision bfloat16 --restart")[0] == 0
    trained, widened = zoo.load("m.keras"), zoo.load("m.keras", dtype="float32")
    assert (trained.encoder.compute_dtype, widened.encoder.compute_dtype) == ("bfloat16", "float32")
    assert (int(trained.optimizer.iterations), keras.config.dtype_policy().name) == (3, "float32")
    np.testing.assert_array_equal(trained.get_weights()[0], widened.get_weights()[0])


@pytest.mark.slow
def test_any_setting_on_the_command_line(command, eager):
    tiny.translator()[0].save("start.keras")
    line = "train translator --source a.en --target a.de --model start.keras --output m.keras"
    assert "positions" in command(f"{line} --set positions=rotary")[2]
    settings = ("optimizer=adam", "decay-tables=true", "weight_decay=.5", "split_length=None")
    assert command(" --set ".join([f"{line} --steps 1", *settings]))[0] == 0
    config = zoo.load("m.keras").config
    assert (config.optimizer, config.decay_tables) == ("adam", True)
    assert (config.weight_decay, config.split_length) == (0.5, None)


def test_the_progress_bar_counts_the_steps_that_run(capsys, eager):
    model, corpus = tiny.translator()
    model.compile()
    model.fit(corpus, batch_size=4, steps=6, verbose=2)  # An epoch has 4.
    assert re.findall(r"(?m)^\d+/\d+", capsys.readouterr().out) == ["4/4", "2/2"]
