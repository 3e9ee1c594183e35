"""`keras-attn train` for encoders: one command for each head, and one for pretraining."""

import inspect
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from keras_attn_cli import examples, options
from keras_attn_cli.console import import_zoo, say
from keras_attn_cli.options import Dropout, LearningRate
from keras_attn_cli.run import Run

DEFAULT_EPOCHS = 3

Valid = Annotated[Path | None, Option(help="Held-out examples, in the form of --data.")]
MaxLength = Annotated[int | None, Option(help="The most tokens in a row.")]
BatchSize = Annotated[int | None, Option(min=1, help="Rows in a batch. [default: 32]")]


def fine_tuning_command(task: str, summary: str) -> Any:
    """A command with the options below, and the column options of its task."""

    def command(
        run: Run,
        *,
        model: Annotated[str, Option(help="The encoder to start from.", show_default=False)],
        data: examples.Data = None,
        dataset: Annotated[str | None, Option(help="Instead: a tensorflow-datasets set.")] = None,
        valid: Valid = None,
        encoding: options.Encoding = None,
        max_length: MaxLength = None,
        batch_size: BatchSize = None,
        learning_rate: LearningRate = None,
        dropout: Dropout = None,
        revision: options.Revision = None,
        **columns: str | None,
    ) -> None:
        run.check(valid)
        corpus = examples.read_examples(task, data, dataset, "train", encoding, columns)
        validation = None
        if valid is not None:
            validation = examples.read_examples(task, valid, None, "", encoding, columns)
        elif dataset is not None:
            with options.if_split_exists():
                validation = examples.read_examples(
                    task, None, dataset, "validation", None, columns
                )

        from keras_attn_cli import fitting

        settings = options.given(
            max_length=max_length,
            batch_size=batch_size,
            learning_rate=learning_rate,
            dropout=dropout,
            revision=revision,
            dtype=run.dtype,
        )
        with run.scope():
            labels = _labels(task, corpus)
            encoder = fitting.with_head(import_zoo().Bert, model, task, labels, settings)
        say(f"{len(corpus):,} examples, {encoder.count_params():,} parameters.")
        budget = {"epochs": DEFAULT_EPOCHS}
        fitting.train(run, encoder, corpus, validation, budget, model, score_first=True)

    *fixed, _ = inspect.signature(command).parameters.values()
    fixed[5:5] = examples.column_options(task)
    command.__signature__ = inspect.Signature(fixed)  # type: ignore[attr-defined]
    command.__doc__ = f"{summary} Without a budget, it trains for {DEFAULT_EPOCHS} epochs."
    return command


def bert(
    run: Run,
    data: Annotated[
        list[Path], Option(help="Plain text; a blank line ends a document. Repeatable.")
    ],
    valid: Valid = None,
    encoding: options.Encoding = None,
    size: Annotated[str, Option(help="tiny, mini, small, medium, base or large.")] = "tiny",
    vocab_size: Annotated[int | None, Option(help="The most pieces to learn.")] = None,
    cased: Annotated[bool, Option("--cased", help="Keep capitals and accents.")] = False,
    max_length: MaxLength = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    dropout: Dropout = None,
) -> None:
    """Pretrain a BERT on masked words and next sentences. Without a budget, for 20 minutes."""
    run.check(valid, *data)
    zoo = import_zoo()
    from keras_attn_cli import fitting

    corpus = zoo.Documents.from_files(*data, encoding=encoding)
    validation = valid and zoo.Documents.from_files(valid, encoding=encoding)
    settings = options.given(
        vocab_size=vocab_size,
        max_length=max_length,
        batch_size=batch_size,
        learning_rate=learning_rate,
        dropout=dropout,
        attention_dropout=dropout,
    )
    with run.scope():
        model = zoo.Bert.from_corpus(corpus, size, cased=cased, **settings)
    say(f"{model.config.vocab_size:,} pieces, {model.count_params():,} parameters.")
    fitting.train(run, model, corpus, validation, options.DEFAULT_BUDGET)


def _labels(task: str, corpus: Any) -> list[str] | None:
    labels = corpus.labels if task in ("classify", "tag") else []
    if task == "classify" and any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", x) for x in labels):
        raise ValueError(f"The labels of {corpus.name} look like scores. Use train regressor.")
    return labels or None
