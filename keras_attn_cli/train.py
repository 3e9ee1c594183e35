"""`keras-attn train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo, print_json, say

DEFAULT_MINUTES = 20.0

Output = Annotated[Path, Option(help="The .keras file to write.", show_default=False)]
Minutes = Annotated[
    float | None, Option(help=f"The time budget. [default: {DEFAULT_MINUTES:g}, without --epochs]")
]
Epochs = Annotated[int | None, Option(min=1, help="The budget in passes over the data.")]
LearningRate = Annotated[float | None, Option(help="The peak rate.")]
Dropout = Annotated[float | None, Option(help="The dropout rate.")]


def translator(
    output: Output,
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
    minutes: Minutes = None,
    epochs: Epochs = None,
    size: Annotated[str, Option(help="tiny, small, base or big; sets all below.")] = "small",
    vocab_size: Annotated[int | None, Option(help="The most pieces to learn.")] = None,
    max_length: Annotated[
        str | None, Option(help="The length limit: tokens, or a percentile such as 99%.")
    ] = None,
    batch_tokens: Annotated[int | None, Option(help="Tokens in a batch.")] = None,
    learning_rate: LearningRate = None,
    dropout: Dropout = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Train a translator on parallel text. Ctrl-C keeps the model so far."""
    minutes = budget_minutes(minutes, epochs)
    options.require_writable(output, ".keras")
    options.require_files(valid_source, valid_target, valid_tsv)
    reading: dict[str, Any] = {"columns": columns, "languages": languages, "encoding": encoding}
    corpus = options.read_pairs(source, target, tsv, dataset, split="train", **reading)
    validation = _validation(valid_source, valid_target, valid_tsv, dataset, reading)

    zoo = import_zoo()
    import keras

    from keras_attn_cli.fitting import fit_and_save

    keras.utils.set_random_seed(seed)
    settings = given(
        vocab_size=vocab_size,
        max_length=int(max_length) if max_length and max_length.isdigit() else max_length,
        batch_tokens=batch_tokens,
        learning_rate=learning_rate,
        dropout=dropout,
    )
    model = zoo.Translator.from_corpus(corpus, size, **settings)
    model.compile()
    say(
        f"{len(corpus):,} pairs, {model.config.vocab_size:,} pieces, a length limit of "
        f"{model.config.max_length} tokens, {model.count_params():,} parameters."
    )
    if validation is None:
        say("For validation scores, give --valid-source and --valid-target, or --valid-tsv.")
    steps = fit_and_save(
        model, corpus, output, minutes=minutes, epochs=epochs, validation=validation
    )

    scores = {} if validation is None else model.score(validation)
    if json:
        print_json({"output": str(output), "steps": steps, "validation": scores or None})
    elif scores:
        print(f"validation BLEU {scores['bleu']:.2f}  chrF {scores['chrf']:.2f}")


def budget_minutes(minutes: float | None, epochs: int | None) -> float | None:
    if minutes is not None and not 0 < minutes < float("inf"):
        raise ValueError(f"--minutes must be above 0, not {minutes}.")
    return DEFAULT_MINUTES if minutes is None and epochs is None else minutes


def given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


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
    if dataset is None:
        return None
    try:
        return options.read_pairs(None, None, None, dataset, split="validation", **reading)
    except ValueError as error:
        if "Unknown split" not in str(error):
            raise
        return None
