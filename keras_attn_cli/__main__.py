"""The entry point: the commands, and how errors and warnings reach the screen."""

import os
import sys
import warnings

import typer

from keras_attn_cli import demo, train, translate
from keras_attn_cli.console import say, show_warning

app = typer.Typer(
    help="Train and run Transformers with Keras. Results go to standard output.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
train_app = typer.Typer(help="Train a model.", no_args_is_help=True, rich_markup_mode=None)

app.command()(demo.demo)
app.add_typer(train_app, name="train")
train_app.command()(train.translator)
app.command()(translate.translate)
app.command()(translate.evaluate)


def main() -> None:
    warnings.showwarning = show_warning
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app(prog_name="keras-attn")
    except (ValueError, OSError, FloatingPointError) as error:
        if os.environ.get("KERAS_ATTN_DEBUG"):
            raise
        say(f"error: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main()
