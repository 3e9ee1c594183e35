"""What a translator does to text on its way in and out."""

import pytest

import zoo
from zoo.data.sentencepiece import SentencePieces
from zoo.translator.tasks import _sources, corpus_scores

pytestmark = pytest.mark.one_backend


def test_the_vocabulary_keeps_the_text():
    texts = [
        "10\u2076 m\u00b2 \u2026\u2122",
        "你好\uff0c世界\uff01",
        "\u0645\u06cc\u200c\u062e",
        "café au",
    ]
    pieces = SentencePieces.learn(texts, 400)
    assert list(map(pieces.decode, pieces.encode(texts))) == texts
    assert pieces.encode([" cafe\u0301\t\u00a0au"]) == pieces.encode(["café au"])


def test_a_text_longer_than_any_in_training_is_split():
    model = zoo.Translator.from_corpus(zoo.ParallelText([("A dog.", "Ein Hund.")]), "tiny")
    with pytest.warns(zoo.DataWarning, match="sentence by sentence"):
        parts = _sources(model.tokenizer, model.config, ["A dog. A dog. A dog."], "")
    assert parts == [model.tokenizer.encode(["A dog."] * 3)]


def test_bleu_without_spaces():
    with pytest.warns(zoo.DataWarning, match="counts characters"):
        assert corpus_scores(["一只狗在跑"], ["一只狗在跑"])["bleu"] == pytest.approx(100)


def test_names_of_languages_are_not_text(tmp_path):
    with pytest.raises(zoo.InputError, match="not two strings"):
        zoo.ParallelText([{"en": "one", "de": "eins"}])
    (tmp_path / "a.tsv").write_text("en\tde\none\teins\n")
    assert list(zoo.ParallelText.from_tsv(tmp_path / "a.tsv")) == [("one", "eins")]
