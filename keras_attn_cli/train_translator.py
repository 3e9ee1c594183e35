"""`keras-attn train translator`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo, say
from keras_attn_cli.options import Dropout, LearningRate
from keras_attn_cli.run import Run


def translator(
    run: Run,
    source: options.Source = None,
    target: options.Target = None,
    tsv: options.Tsv = None,
    dataset: options.Dataset = None,
    columns: options.Columns = None,
    languages: options.Languages = None,
    encoding: options.Encoding = None,
    valid_source: Annotated[Path | None, Option(help="Held-out source sentences.")] = None,
    valid_target: Annotated[Path | None, Option(help="Their translations.")] = None,
    valid_tsv: Annotated[Path | None, Option(help="Instead: held-out pairs as a TSV.")] = None,
    model: Annotated[str | None, Option(help="A translator to go on from.")] = None,
    size: Annotated[str | None, Option(help="tiny, small, base or big. [default: small]")] = None,
    vocab_size: Annotated[int | None, Option(help="The most pieces to learn.")] = None,
    max_length: Annotated[
        str | None, Option(help="The length limit: tokens, or a percentile such as 99%.")
    ] = None,
    batch_tokens: Annotated[int | None, Option(help="Tokens in a batch.")] = None,
    learning_rate: LearningRate = None,
    dropout: Dropout = None,
    word_dropout: Annotated[float | None, Option(help="The share of words to hide.")] = None,
    weight_decay: Annotated[float | None, Option(help="For the hidden matrices.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", help="Any field of zoo.TranslatorConfig, as name=value. Repeat for more."),
    ] = None,
) -> None:
    """Train a translator on parallel text. Without a budget, it trains for 20 minutes."""
    run.check(valid_source, valid_target, valid_tsv)
    settings = options.given(
        vocab_size=vocab_size,
        max_length=int(max_length) if max_length and max_length.isdigit() else max_length,
        batch_tokens=batch_tokens,
        learning_rate=learning_rate,
        dropout=dropout,
        word_dropout=word_dropout,
        weight_decay=weight_decay,
    )
    settings = options.with_assignments(settings, assignments)
    if model is not None:
        of_vocabulary = ("vocab_size", "pad_id", "start_id", "end_id", "banned_ids")
        options.refuse("with --model", size=size, **{n: settings.get(n) for n in of_vocabulary})
        if max_length and not max_length.isdigit():
            raise ValueError("With --model, give --max-length in tokens, not as a percentile.")
    reading: dict[str, Any] = {"columns": columns, "languages": languages, "encoding": encoding}
    corpus = options.read_pairs(source, target, tsv, dataset, split="train", **reading)
    validation = _validation(valid_source, valid_target, valid_tsv, dataset, reading)

    zoo = import_zoo()
    from keras_attn_cli import fitting

    # Or a name such as `size` would reach the functions below as one of their own arguments.
    zoo.TranslatorConfig().replace(**{k: v for k, v in settings.items() if k != "max_length"})
    with run.scope():
        if model is None:
            learner = zoo.Translator.from_corpus(corpus, size or "small", **settings)
        else:
            learner = zoo.load(model, "translate", dtype=run.dtype, **settings)
    say(
        f"{len(corpus):,} pairs, {learner.config.vocab_size:,} pieces, a length limit of "
        f"{learner.config.max_length} tokens, {learner.count_params():,} parameters."
    )
    if validation is None:
        say("For validation scores, give --valid-source and --valid-target, or --valid-tsv.")
    fitting.train(run, learner, corpus, validation, options.DEFAULT_BUDGET, model)


def _validation(
    source: Path | None,
    target: Path | None,
    tsv: Path | None,
    dataset: str | None,
    reading: dict[str, Any],
) -> Any:
    if source or target or tsv:
        flags = "--valid-source with --valid-target, or --valid-tsv"
        reading = {**reading, "languages": None, "columns": reading["columns"] if tsv else None}
        return options.read_pairs(source, target, tsv, None, split="", flags=flags, **reading)
    if dataset is not None:
        with options.if_split_exists():
            return options.read_pairs(None, None, None, dataset, split="validation", **reading)
    return None
