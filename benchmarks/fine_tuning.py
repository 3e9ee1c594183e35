"""Each head on a small encoder, scored before and after training; and a BERT from nothing.

KERAS_ATTN_DATA=path/to/data python benchmarks/fine_tuning.py [cola] [stsb] [codah] ...
"""

import collections
import json
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import keras

import zoo

DATA = Path(os.environ["KERAS_ATTN_DATA"])
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def fine_tune(task: str, train: Any, test: Any, epochs: int, **settings: Any) -> None:
    labels = train.labels if task in ("classify", "tag") else None
    model = zoo.load(ENCODER, task, labels, learning_rate=1e-4, **settings)
    with warnings.catch_warnings(action="ignore", category=zoo.DataWarning):
        show("before", model.score(test))
    model.compile()
    model.fit(train, epochs=epochs, verbose=0)
    show("after", model.score(test))


def show(when: str, scores: dict[str, float]) -> None:
    print(f"  {when}:", ", ".join(f"{name} {x:.2f}" for name, x in scores.items()), flush=True)


def read(kind: Any, *files: str, **columns: Any) -> list[Any]:
    return [kind.from_file(DATA / file, **columns) for file in files]


def cola() -> None:
    files = "cola/in_domain_train.tsv", "cola/in_domain_dev.tsv"
    fine_tune("classify", *read(zoo.LabelledTexts, *files, text_columns=4, label_column=2), 4)


def stsb() -> None:
    files = "stsb/stsb-en-train.csv", "stsb/stsb-en-test.csv"
    fine_tune("regress", *read(zoo.LabelledTexts, *files, text_columns=[1, 2]), 1)


def codah() -> None:
    columns = {"context_column": 2, "choice_columns": [3, 4, 5, 6], "label_column": 7}
    parts = read(zoo.MultipleChoice, "codah/train.tsv", "codah/test.tsv", **columns)
    fine_tune("choose", *parts, 1, batch_size=16)


def wnut17() -> None:
    files = "wnut17/wnut17train.conll", "wnut17/emerging.test.annotated"
    fine_tune("tag", *read(zoo.TaggedSentences, *files), 2, batch_size=16)


def xquad() -> None:
    """Every fifth article is held out."""
    path = DATA / "xquad/xquad.en.json"
    articles = json.loads(path.read_bytes())["data"]
    held_out = {p["context"] for article in articles[::5] for p in article["paragraphs"]}
    questions = zoo.Questions.from_file(path)
    train = zoo.Questions(example for example in questions if example[1] not in held_out)
    test = zoo.Questions(example for example in questions if example[1] in held_out)
    fine_tune("answer", train, test, 1, batch_size=8)


def wikitext2() -> None:
    train, test = (
        zoo.Documents.from_files(DATA / f"wikitext2/{part}.txt.gz") for part in ("valid", "test")
    )
    model = zoo.Bert.from_corpus(train, "tiny")
    model.compile()
    model.fit(train, epochs=6, verbose=0)
    show("after", model.score(test))

    # The unigram model is scored on the very tokens that were masked.
    counts = collections.Counter(
        i for ids in model.tokenizer.encode(list(train)) for i in ids[1:-1]
    )
    total, words = counts.total() + len(model.tokenizer), []
    for _, targets in model.batches(test, shuffle=False, batch_size=32):
        words += [i for i in keras.ops.convert_to_numpy(targets["word"]).ravel().tolist() if i >= 0]
    show(
        "unigram",
        {"word_loss": -sum(math.log((counts[i] + 1) / total) for i in words) / len(words)},
    )


if __name__ == "__main__":
    runs = {run.__name__: run for run in (cola, stsb, codah, wnut17, xquad, wikitext2)}
    for chosen in sys.argv[1:] or runs:
        print(chosen)
        keras.utils.set_random_seed(0)
        runs[chosen]()
