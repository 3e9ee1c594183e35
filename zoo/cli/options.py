"""Options that several commands share, and how groups of them reach a command."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import zoo
from zoo.cli.console import OPTIONS, start_keras
from zoo.cli.waiting import doing
from zoo.engines.folder import is_export

Revision = Annotated[str | None, Option(help="Of a hub model: a branch, tag or commit.")]
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
Encoding = Annotated[str | None, Option(help="Of the input text. [default: detected]")]
BatchSize = Annotated[int, Option(min=1, help="Texts to work on at once.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="For weights, batches and dropout.")]
Prefix = Annotated[str | None, Option(help="Put before each text, to tell a model its task.")]


@dataclasses.dataclass
class Model:
    model: Annotated[str, Argument(help="A .keras file, a folder or a hub name.")]
    revision: Revision = None

    def load(self, *inputs: Path | None) -> Any:
        require_files(*inputs)
        if not is_export(self.model):
            start_keras()
        with doing("Loading the model"):
            return zoo.load(self.model, revision=self.revision)


@dataclasses.dataclass
class Search:
    prefix: Prefix = None
    beam_size: Annotated[
        int | None, Option(min=1, help="1 is greedy. [default: the model's, or 4]")
    ] = None
    length_penalty: Annotated[
        float | None,
        Option(help="Higher favours longer translations. [default: the model's, or 1]"),
    ] = None
    max_length: Annotated[
        int | None,
        Option(min=1, help="Tokens in a translation. [default: the model's, or 2 x source + 16]"),
    ] = None
    by_sentence: Annotated[
        bool | None, Option(help="Read each sentence on its own. [default: when translating]")
    ] = None


def add_command(
    app: Typer, command: Callable[..., None], name: str | None = None, without: Collection[str] = ()
) -> None:
    """Offers the fields of each dataclass among the parameters as options, but for `without`."""
    own = inspect.signature(command).parameters.values()
    groups = {
        parameter: inspect.signature(parameter.annotation).parameters
        for parameter in own
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def with_groups(**values: Any) -> None:
        for parameter, fields in groups.items():
            members = {field: values.pop(field) for field in fields if field not in without}
            values[parameter.name] = parameter.annotation(**members)
        command(**values)

    flat = [each for p in own for each in (groups[p].values() if p in groups else [p])]
    offered = [p.replace(kind=p.KEYWORD_ONLY) for p in flat if p.name not in without]
    with_groups.__signature__ = inspect.Signature(offered)  # type: ignore[attr-defined]
    app.command(name)(with_groups)
    OPTIONS.update(parameter.name for parameter in offered)


def given(*groups: Any, **values: Any) -> dict[str, Any]:
    """The options, in groups or not, that the user has set."""
    for group in groups:
        values |= vars(group)
    return {name: value for name, value in values.items() if value is not None}


def refuse(where: str, /, *groups: Any, **values: Any) -> None:
    """No option is ignored."""
    for name in given(*groups, **values):
        raise ValueError(f"`{name}` does not apply {where}.")


def require_files(*paths: Path | None) -> None:
    for path in paths:
        if path is not None and not path.exists():
            raise ValueError(f"There is no file {path}.")
