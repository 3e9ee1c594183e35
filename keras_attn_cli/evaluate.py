"""`keras-attn evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from keras_attn_cli import examples, images, options
from keras_attn_cli.console import import_zoo, print_json, show_scores
from keras_attn_cli.examples import Column, Columns
from keras_attn_cli.translate import MaxLength


def evaluate(
    model: options.Model,
    data: Annotated[Path | None, Option(help="Examples, in the form that train takes.")] = None,
    dataset: options.Dataset = None,
    split: Annotated[str | None, Option(help="Of the data set. [default: test]")] = None,
    text_columns: Columns = None,
    label_column: Column = None,
    context_column: Column = None,
    choice_columns: Columns = None,
    question_column: Column = None,
    answer_column: Column = None,
    word_column: Column = None,
    tag_column: Column = None,
    tag_names: examples.Names = None,
    source: options.Source = None,
    target: options.Target = None,
    tsv: options.Tsv = None,
    columns: options.Columns = None,
    languages: options.Languages = None,
    prefix: Annotated[str | None, Option(help="As for translate.")] = None,
    beam_size: Annotated[int | None, Option(min=1, help="As for translate.")] = None,
    length_penalty: Annotated[float | None, Option(help="As for translate.")] = None,
    max_length: MaxLength = None,
    batch_size: options.BatchSize = 32,
    encoding: options.Encoding = None,
    revision: options.Revision = None,
    json: options.Json = False,
) -> None:
    """Score a model by its task's standard metric; a translator by sacreBLEU's BLEU and chrF.

    The options from --source to --max-length are for translators, those before for encoders.
    """
    if dataset is None:
        options.refuse("without --dataset", split=split)
    options.require_files(data, source, target, tsv)
    of_examples = options.given(
        text_columns=text_columns,
        label_column=label_column,
        context_column=context_column,
        choice_columns=choice_columns,
        question_column=question_column,
        answer_column=answer_column,
        word_column=word_column,
        tag_column=tag_column,
        tag_names=tag_names,
    )
    files: dict[str, Any] = {"source": source, "target": target, "tsv": tsv}
    of_pairs: dict[str, Any] = {**files, "columns": columns, "languages": languages}
    search = options.given(
        prefix=prefix, beam_size=beam_size, length_penalty=length_penalty, max_length=max_length
    )

    loaded = import_zoo().load(model, revision=revision)
    task, split = loaded.tasks[0], split or "test"
    if task == "translate":
        options.refuse("to a translator", data=data, **of_examples)
        corpus = options.read_pairs(**of_pairs, dataset=dataset, split=split, encoding=encoding)
    elif isinstance(loaded, import_zoo().ViT):
        options.refuse("to a ViT", **of_pairs, **search, **of_examples, encoding=encoding)
        corpus = images.read_images(data, dataset, split)
    else:
        options.refuse("to an encoder", **of_pairs, **search)
        corpus = examples.read_examples(task, data, dataset, split, encoding, of_examples)
    scores = loaded.score(corpus, batch_size=batch_size, **search)
    if json:
        print_json(scores)
    else:
        print(show_scores(scores))
