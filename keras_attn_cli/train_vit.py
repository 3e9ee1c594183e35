"""`keras-attn train vit`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from keras_attn_cli import images, options
from keras_attn_cli.console import import_zoo, say
from keras_attn_cli.options import Dropout, LearningRate
from keras_attn_cli.run import Run


def vit(
    run: Run,
    data: Annotated[Path | None, Option(help=images.DATA_HELP)] = None,
    dataset: Annotated[str | None, Option(help="Instead: a tensorflow-datasets set.")] = None,
    valid: Annotated[Path | None, Option(help="Held-out images, in the form of --data.")] = None,
    model: Annotated[str | None, Option(help="A ViT to start from. [default: a new one]")] = None,
    freeze: Annotated[bool, Option("--freeze", help="Train only the head of --model.")] = False,
    size: Annotated[
        str | None, Option(help="micro, tiny, small, base, large or huge. [default: micro]")
    ] = None,
    image_size: images.ImageSize = None,
    patch_size: Annotated[int | None, Option(min=1, help="The side of a patch.")] = None,
    flip: Annotated[bool | None, Option(help="Mirror half of the images.")] = None,
    shift: Annotated[float | None, Option(help="The furthest shift, as a share of a side.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Images in a batch.")] = None,
    learning_rate: LearningRate = None,
    dropout: Dropout = None,
    revision: options.Revision = None,
) -> None:
    """Train an image classifier, or fine-tune one. Without a budget, it trains for 20 minutes."""
    run.check(data, valid)
    if model is None:
        options.refuse("without --model", freeze=freeze or None, revision=revision)
    else:
        options.refuse("with --model", size=size, patch_size=patch_size)
    settings: dict[str, Any] = options.given(
        image_size=images.parse_size(image_size),
        patch_size=patch_size,
        flip=flip,
        shift=shift,
        batch_size=batch_size,
        learning_rate=learning_rate,
        dropout=dropout,
    )
    corpus, validation = images.read_images(data, dataset, "train"), None
    if valid is not None:
        validation = images.read_images(valid, None, "")
    elif dataset is not None:
        with options.if_split_exists():
            validation = images.read_images(None, dataset, "validation")

    zoo = import_zoo()
    from keras_attn_cli import fitting

    with run.scope():
        if model is None:
            learner = zoo.ViT.from_corpus(corpus, size or "micro", **settings)
        else:
            settings |= {"revision": revision, "freeze": freeze, "dtype": run.dtype}
            learner = fitting.with_head(zoo.ViT, model, "classify", corpus.labels, settings)
    height, width = learner.config.image_size
    say(
        f"{len(corpus):,} images in {len(corpus.labels):,} classes, prepared to {height}x{width}; "
        f"{learner.count_params():,} parameters."
    )
    fitting.train(run, learner, corpus, validation, options.DEFAULT_BUDGET, model)
