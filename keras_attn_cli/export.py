"""`keras-attn export`."""

import enum
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo, print_json, quietly, say
from keras_attn_cli.translate import MaxLength


class Format(enum.StrEnum):
    SAVEDMODEL = "savedmodel"
    ONNX = "onnx"
    LITERT = "litert"


_BY_SUFFIX = {".onnx": Format.ONNX, ".tflite": Format.LITERT}


def export(
    model: options.Model,
    output: Annotated[
        Path, Option(help="A folder, or a .onnx or .tflite file.", show_default=False)
    ],
    format: Annotated[Format | None, Option(help="[default: by the output's name]")] = None,
    prefix: Annotated[str | None, Option(help="As for translate.")] = None,
    beam_size: Annotated[int | None, Option(min=1, help="As for translate.")] = None,
    length_penalty: Annotated[float | None, Option(help="As for translate.")] = None,
    max_length: MaxLength = None,
    revision: options.Revision = None,
    json: options.Json = False,
) -> None:
    """Write a model for serving, and check it against the model itself.

    A SavedModel goes from text or encoded images to the answer. ONNX and LiteRT go from an
    encoder's or a ViT's input to its logits.
    """
    format = format or _BY_SUFFIX.get(output.suffix, Format.SAVEDMODEL)
    search = options.given(
        prefix=prefix, beam_size=beam_size, length_penalty=length_penalty, max_length=max_length
    )
    os.environ["KERAS_BACKEND"] = "tensorflow"  # All three formats are made from its graph.
    loaded = import_zoo().load(model, revision=revision)
    with quietly():
        difference = loaded.export(output, str(format), **search)
    say(f"Wrote {output}. In a check, its numbers were within {difference:.1g} of the model's.")
    if json:
        print_json({"output": str(output), "format": format, "difference": difference})
