"""Checkpoints as older tools wrote them."""

import json

import numpy as np
import pytest

import zoo
from tests import checkpoints
from tests.checkpoints import TEXTS, assert_agrees, edit_json, torch, transformers
from tests.helpers import assert_close
from zoo.bert.words import word_starts
from zoo.data.subwords import Tokens

pytestmark = pytest.mark.one_backend


@pytest.mark.parametrize(
    ("family", "tokens"),
    [
        ("bert", {"additional_special_tokens": ["[unused1]"]}),
        ("roberta", {"mask_token": {"content": "<mask>", "lstrip": True}}),
    ],
)
def test_special_tokens_in_their_own_file(tmp_path, family, tokens):
    checkpoints.encoder(family, "Model", tmp_path)
    edit_json(tmp_path / "special_tokens_map.json", **tokens)
    text = ["the [unused1] fox <mask> dog"]
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(text)["input_ids"]
    assert zoo.load(tmp_path).tokenizer.encode(text) == expected


def test_cutting_on_the_left(tmp_path):
    theirs = checkpoints.encoder("bert", "ForSequenceClassification", tmp_path, num_labels=1)
    edit_json(tmp_path / "tokenizer_config.json", truncation_side="left", model_max_length=8)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    expected = theirs(**tokenizer(TEXTS[0], truncation=True, return_tensors="pt")).logits[0]
    with pytest.warns(zoo.DataWarning, match="were cut"):  # Asking for its task keeps the head.
        assert_agrees(np.array(zoo.load(tmp_path, "regress").regress(TEXTS[:1])), expected)


def test_a_short_vocabulary(tmp_path):
    checkpoints.encoder("bert", "Model", tmp_path)
    lines = (tmp_path / "vocab.txt").read_bytes().splitlines(keepends=True)
    (tmp_path / "vocab.txt").write_bytes(b"".join(lines[:99]))
    with pytest.warns(zoo.DataWarning, match="99 of 310 lines"):
        zoo.load(tmp_path)
    edit_json(tmp_path / "config.json", vocab_size=30_522)
    with pytest.raises(zoo.InputError, match="cut off"):
        zoo.load(tmp_path)


@pytest.mark.parametrize(
    ("head", "architectures", "task"),
    [
        ("Model", ["BertForMaskedLM"], None),
        ("ForPreTraining", None, None),
        ("ForNextSentencePrediction", ["BertForNextSentencePrediction"], "embed"),
    ],
)
def test_a_config_that_says_too_little_or_too_much(tmp_path, head, architectures, task):
    theirs = checkpoints.encoder("bert", head, tmp_path).base_model
    settings = json.loads((tmp_path / "config.json").read_text())
    del settings["model_type"]
    (tmp_path / "config.json").write_text(json.dumps({**settings, "architectures": architectures}))
    ours = zoo.load(tmp_path, task)
    assert_agrees(ours.embed(["a"]), theirs(torch.tensor(ours.tokenizer.encode(["a"])))[0].mean(1))


def test_tags_are_scored_as_they_are_trained(tmp_path):
    checkpoints.encoder("bert", "ForTokenClassification", tmp_path, id2label={0: "I-A", 1: "I-B"})
    model, words = zoo.load(tmp_path), TEXTS[0].split()
    own = [tag[:2] + tag[2:].lower() for tag in model.tag_words([words])[0]]
    scores = model.score(zoo.TaggedSentences([(words, own)]))
    assert scores["f1"] == scores["word_accuracy"] == 100
    with pytest.raises(zoo.InputError, match="has the tags"):
        model.score(zoo.TaggedSentences([(["a"], ["B-C"])]))


def test_each_token_is_a_word_where_there_are_no_spaces():
    offsets = [(0, 2), (2, 6), (7, 8), (8, 10), (10, 11)]
    assert word_starts(Tokens("ととロンドン $300", [0] * 5, offsets, [0, 0, 1, 1, 1])) == [
        0,
        1,
        2,
        3,
    ]


def test_a_frozen_backbone_stays_frozen(tmp_path):
    checkpoints.encoder("bert", "Model", tmp_path)
    model = zoo.load(tmp_path, labels={1: "yes", 0: "no"})
    model.backbone.trainable = False
    model.compile()
    model.save(tmp_path / "model.keras")
    loaded = zoo.load(tmp_path / "model.keras")
    assert (loaded.labels, len(loaded.trainable_weights)) == (["no", "yes"], 2)
    assert_close(loaded.trainable_weights[0], model.trainable_weights[0])
