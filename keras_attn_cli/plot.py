"""`keras-attn plot`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo, say

PICTURES = (".png", ".svg", ".pdf")


def plot(
    model: options.Model,
    example: Annotated[str, Argument(help="A text, or for a ViT the path of an image.")],
    output: Annotated[Path, Option(help="A .html, .png, .svg or .pdf file.", show_default=False)],
    second: Annotated[
        str | None, Option(help="The second text of a pair, or the translation to look at.")
    ] = None,
    prefix: Annotated[str | None, Option(help="As for translate.")] = None,
    layer: Annotated[int | None, Option(min=0, help="Show this layer, counted from 0.")] = None,
    kind: Annotated[
        str | None, Option(help="Of the layer: encoder, decoder or cross. [default: the last kind]")
    ] = None,
    head: Annotated[int | None, Option(min=0, help="The head that a .html shows first.")] = None,
    revision: options.Revision = None,
) -> None:
    """Draw what a model attends to. A .html file is an interactive view of all layers.

    A picture shows each head of --layer. Without one, it shows a translator's alignment, a ViT's
    rollout over the image, or an encoder's last layer.
    """
    options.require_writable(output, ".html", *PICTURES)
    if output.exists() and os.path.exists(example) and output.samefile(example):
        raise ValueError(f"--output would replace the image {example}. Choose another.")
    if output.suffix != ".html":
        options.refuse("to a picture, which shows all heads", head=head)
    zoo = import_zoo()
    from keras_attn import plots

    loaded = zoo.load(model, revision=revision)
    if isinstance(loaded, zoo.Translator):
        maps = loaded.attention_maps(example, second, prefix=prefix or "")
    else:
        options.refuse("to this model", prefix=prefix)
        if isinstance(loaded, zoo.ViT):
            options.refuse("to an image", second=second)
        maps = loaded.attention_maps(example if second is None else (example, second))

    chosen = _choose(maps, kind, layer)
    if output.suffix == ".html":
        plots.view(maps, maps.index(chosen), head).save(output)
    elif layer is not None or kind is not None or isinstance(loaded, zoo.Bert):
        plots.heads(chosen).savefig(output)
    elif isinstance(loaded, zoo.ViT):
        plots.rollout(maps, loaded.read_image(example)).savefig(output)
    else:
        plots.alignment(maps).savefig(output)
    say(f"Wrote {output}.")


def _choose(maps: list[Any], kind: str | None, layer: int | None) -> Any:
    kind = kind or maps[-1].kind
    if not (layers := [one for one in maps if one.kind == kind]):
        kinds = " or ".join(dict.fromkeys(one.kind for one in maps))
        raise ValueError(f"--kind must be {kinds} for this model, not {kind!r}.")
    if layer is not None and layer >= len(layers):
        raise ValueError(f"--layer must be from 0 to {len(layers) - 1}, not {layer}.")
    return layers[-1 if layer is None else layer]
