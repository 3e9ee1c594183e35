"""The entry point: the commands, and how errors and warnings reach the screen."""

import os
import sys
import warnings
from typing import Any

import typer

from zoo.cli import data, demo, models, plot, speech, tasks, train, train_language, writing
from zoo.cli.console import say
from zoo.cli.options import add_command
from zoo.cli.tuning import tune_for_training
from zoo.cli.waiting import showing_waits

app = typer.Typer(
    help="Train and run Transformers with Keras. Results go to standard output.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
train_app = typer.Typer(
    help="Train a model.", callback=tune_for_training, no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(train_app, name="train")

_VERBS: list[Any] = [demo.demo, models.evaluate, *tasks.VERBS, *writing.VERBS]
for verb in _VERBS:
    add_command(app, verb)
add_command(app, speech.transcribe, without=["stop"])
add_command(app, plot.plot)
add_command(app, models.export)
add_command(train_app, train.translator)
add_command(train_app, train_language.language_model)
add_command(train_app, train.bert, without=data.other_columns("fill"))
add_command(train_app, train.vit, without=[*data.other_columns("images"), "add_tokens"])
for name, (task, purpose) in train.HEADS.items():
    without = [*data.other_columns(task), *["class_weight"] * (task not in ("classify", "tag"))]
    add_command(train_app, train.fine_tuning(task, purpose), name, without)


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        with showing_waits():
            app(prog_name="keras-attn")
    except (ValueError, OSError, FloatingPointError) as error:
        if os.environ.get("KERAS_ATTN_DEBUG"):
            raise
        say(f"error: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main()
