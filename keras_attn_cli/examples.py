"""The flags that name an encoder's data, and reading it."""

import inspect
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo

_HELP = "By name, or by number from 1."
Data = Annotated[Path | None, Option(help="CSV, TSV, JSON Lines, CoNLL or SQuAD; plain or gzip.")]
Column = Annotated[str | None, Option(help=_HELP)]
Columns = Annotated[str | None, Option(help=f"{_HELP} Commas go between several.")]
Names = Annotated[str | None, Option(help="For tags that are numbers, as in O,B-PER,I-PER.")]

# For each task: the zoo's class of examples, and the columns that it takes.
_TEXTS = ("LabelledTexts", ("text_columns", "label_column"))
_READERS = {
    "classify": _TEXTS,
    "regress": _TEXTS,
    "embed": _TEXTS,
    "choose": ("MultipleChoice", ("context_column", "choice_columns", "label_column")),
    "tag": ("TaggedSentences", ("word_column", "tag_column", "tag_names")),
    "answer": ("Questions", ("question_column", "context_column", "answer_column")),
    "fill": ("Documents", ()),
}


def column_options(task: str) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation={"names": Names, "columns": Columns, "column": Column}[name.split("_")[1]],
        )
        for name in _READERS[task][1]
    ]


def read_examples(
    task: str,
    data: Path | None,
    dataset: str | None,
    split: str,
    encoding: str | None,
    columns: dict[str, str | None],
) -> Any:
    if (data is None) == (dataset is None) or (dataset and task == "fill"):
        raise ValueError(
            "Give --data" + ("." if task == "fill" else " or --dataset, but not both.")
        )
    kind, allowed = _READERS[task]
    options.refuse(f"to the task {task}", **{k: v for k, v in columns.items() if k not in allowed})
    options.require_files(data)
    chosen = {
        name: options.columns(value) if name.endswith("s") else options.column(value)
        for name, value in columns.items()
        if value is not None
    }
    reader = getattr(import_zoo(), kind)
    if dataset is not None:
        options.refuse("to --dataset", encoding=encoding)
        return reader.from_tfds(dataset, split, **chosen)
    read = reader.from_files if task == "fill" else reader.from_file
    return read(data, encoding=encoding, **chosen)
