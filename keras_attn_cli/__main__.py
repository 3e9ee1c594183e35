"""The entry point: the commands, and how errors and warnings reach the screen."""

import inspect
import os
import sys
import warnings

import typer

from keras_attn_cli import (
    demo,
    evaluate,
    export,
    plot,
    tasks,
    train_encoder,
    train_translator,
    train_vit,
    translate,
)
from keras_attn_cli.console import OPTIONS, say, show_warning
from keras_attn_cli.run import training_command
from keras_attn_cli.tuning import tune_for_training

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

_fine_tune = train_encoder.fine_tuning_command
_TRAINING = {
    "translator": train_translator.translator,
    "classifier": _fine_tune("classify", "Fine-tune an encoder to label texts or pairs."),
    "regressor": _fine_tune("regress", "Fine-tune an encoder to score texts or pairs."),
    "chooser": _fine_tune("choose", "Fine-tune an encoder for multiple choice."),
    "tagger": _fine_tune("tag", "Fine-tune an encoder to label words."),
    "answerer": _fine_tune("answer", "Fine-tune an encoder to find answers in a context."),
    "bert": train_encoder.bert,
    "vit": train_vit.vit,
}
_VERBS = (
    *(demo.demo, evaluate.evaluate, translate.translate, tasks.classify, tasks.regress),
    *(tasks.choose, tasks.tag, tasks.answer, tasks.fill, tasks.embed, plot.plot, export.export),
)
_TRAINING = {name: training_command(command) for name, command in _TRAINING.items()}
for group, commands in ((train_app, _TRAINING), (app, {verb.__name__: verb for verb in _VERBS})):
    for name, command in commands.items():
        group.command(name)(command)
        OPTIONS.update(inspect.signature(command).parameters)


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
