"""`keras-attn evaluate` and `keras-attn export`."""

import dataclasses
import importlib.util
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import zoo
from zoo.cli.console import print_json, quietly, say
from zoo.cli.data import Columns, Dataset, Pairs, Sheet, one_source, read_examples, read_pairs
from zoo.cli.options import BatchSize, Encoding, Json, Model, Search, given, refuse
from zoo.cli.outputs import require_no_input
from zoo.cli.waiting import doing

_BY_SUFFIX = {".onnx": "onnx", ".tflite": "litert"}
_FORMATS = "ctranslate2, onnx, litert, savedmodel, checkpoint, adapter"
_FOLDERS = {"checkpoint": "save_pretrained", "adapter": "save_adapter"}


@dataclasses.dataclass
class Scoring:
    """The examples to score a model on."""

    data: Annotated[Path | None, Option(help="Examples, in the form that train takes.")] = None
    dataset: Dataset = None
    split: Annotated[str | None, Option(help="Of the data set. [default: test]")] = None
    sheet: Sheet = None
    encoding: Encoding = None

    def report(
        self,
        stored: Model,
        chosen: Columns,
        pairs: Pairs,
        search: Search,
        batch_size: int = 32,
        summaries: bool | None = None,
    ) -> Any:
        if self.dataset is None:
            refuse("without --dataset", split=self.split)
        refuse("to a score", weight_column=chosen.weight_column)
        model, split = stored.load(self.data, *pairs.files), self.split or "test"
        if isinstance(model.config, zoo.TranscriberConfig):
            raise ValueError("A speech recogniser is not scored here. Use transcribe.")
        options = given(search)
        if not isinstance(model.config, zoo.TranslatorConfig):
            refuse("to this model", summaries=summaries)
        if summaries or isinstance(model.config, zoo.LanguageModelConfig):
            refuse("to this score", by_sentence=search.by_sentence)
            options |= given(
                max_new_tokens=options.pop("max_length", None), task=summaries and "summarize"
            )
        if isinstance(model.config, zoo.LanguageModelConfig) and self.data is not None:
            refuse("to --data", pairs, dataset=self.dataset)
            corpus = read_examples("fill", chosen, self.encoding, self.data, split, self.sheet)
        elif isinstance(model.config, zoo.TranslatorConfig | zoo.LanguageModelConfig):
            refuse("to a model that writes text", chosen, data=self.data)
            corpus = read_pairs(pairs, self.encoding, self.dataset, split, self.sheet)
        else:
            is_vit = isinstance(model.config, zoo.ViTConfig)
            refuse("to a ViT" if is_vit else "to an encoder", pairs, search)
            task, source = (
                "images" if is_vit else model.tasks[0],
                one_source(self.data, self.dataset),
            )
            chosen.multi_label = chosen.multi_label or model.config.multi_label or None
            corpus = read_examples(task, chosen, self.encoding, source, split, self.sheet)
        with doing("Scoring"):
            return model.score(corpus, batch_size=batch_size, **options)


def evaluate(
    *,
    stored: Model,
    scoring: Scoring,
    chosen: Columns,
    pairs: Pairs,
    search: Search,
    summaries: Annotated[
        bool | None, Option("--summaries", help="Summarize the sources, and give ROUGE.")
    ] = None,
    batch_size: BatchSize = 32,
    mistakes: Annotated[int, Option(min=0, help="How many of the worst to show.")] = 5,
    json: Json = False,
) -> None:
    """Score a model by its task's standard metrics, with each class and the worst mistakes.

    The options from --source to --by-sentence are for models that write text, those before for the
    others. On --data, a language model gives its perplexity.
    """
    report = scoring.report(stored, chosen, pairs, search, batch_size, summaries)
    if json:
        details = {"classes": report.classes, "mistakes": report.mistakes[:mistakes]}
        print_json({**report, **{name: value for name, value in details.items() if value}})
    else:
        print(report.text(mistakes))


def export(
    *,
    stored: Model,
    output: Annotated[Path, Option(help="A folder, or a .onnx or .tflite file.")],
    format: Annotated[
        str | None, Option(help=f"{_FORMATS}. [default: by --output; a folder is a savedmodel]")
    ] = None,
    quantize: Annotated[Literal["int8"] | None, Option(help="Smaller and faster.")] = None,
    samples: Annotated[
        list[Path] | None,
        Option(help="To check on: a file with a text on each line, or an image or a recording."),
    ] = None,
    encoding: Encoding = None,
    search: Search,
    json: Json = False,
) -> None:
    """Write a model for serving, and check it against the model itself.

    CTranslate2 is for models that write text, and ONNX and LiteRT are for encoders and ViTs. The
    other commands run such a folder without Keras. A SavedModel goes from text or encoded images
    to the answer. A checkpoint is a folder for transformers, with any LoRA merged; an adapter is
    that LoRA alone, for PEFT. Repeat --samples for several files.
    """
    format = format or _BY_SUFFIX.get(output.suffix, "savedmodel")
    if format not in _FORMATS.split(", "):
        raise ValueError(f"--format must be one of {_FORMATS}, not {format!r}.")
    require_no_input("--output", output, [stored.model, *(samples or ())])
    if not samples:
        refuse("without --samples", encoding=encoding)
    if format in _FOLDERS:
        refuse(f"to --format {format}", search, quantize=quantize, samples=samples or None)
        getattr(stored.load(), _FOLDERS[format])(output)
        say(f"Wrote {output}.")
        if json:
            print_json({"output": str(output), "format": format})
        return
    if format in ("savedmodel", "litert"):  # They are made from its graph.
        if not importlib.util.find_spec("tensorflow"):
            raise ValueError(f"{format} needs TensorFlow. Give --format onnx or ctranslate2.")
        os.environ["KERAS_BACKEND"] = "tensorflow"
    model = stored.load(*samples or ())
    inputs: Any = samples or None
    if samples and not isinstance(model.config, zoo.ViTConfig | zoo.TranscriberConfig):
        inputs = [x for file in samples for x in zoo.read_lines(file, encoding) if x.strip()]
    else:
        refuse("to images or sound", encoding=encoding)
    with doing("Writing and checking the export"), quietly():
        options = given(search, quantize=quantize, samples=inputs)
        check = model.export(output, format, verbose=False, **options)
    say(f"Wrote {output}. {check}")
    if json:
        print_json({"output": str(output), "format": format, "difference": check, **check.figures})
