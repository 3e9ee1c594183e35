"""Reads our docstrings' few conventions into what mkdocstrings knows."""

import re
import textwrap
from typing import Any

import griffe

_SECTION = re.compile(r"(?m)^(\S.*):\n((?:    .*\n?)+)")
_ENTRY = re.compile(r"(?m)^([*\w, ]+): (.*(?:\n    .*)*)")


def as_markdown(docstring: str) -> str:
    """An indented section lists names, several to a line. What follows `>>>` is the example."""
    text, prompt, example = docstring.partition(">>>")
    text = _SECTION.sub(_as_list, text)
    example = re.sub(r" +# doctest:.*", "", example)
    return f"{text}\n\n```pycon\n{prompt}{example}\n```" if prompt else text


def _as_list(section: re.Match[str]) -> str:
    title = {"Args": "Arguments"}.get(section[1], section[1])
    title = f"**{title}**" if len(title) < 20 else f"{title}:"
    body = textwrap.dedent(section[2])
    return f"{title}\n\n" + _ENTRY.sub(lambda x: f"- `{x[1].replace(', ', '`, `')}`: {x[2]}", body)


class Docstrings(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """A config's page also lists the fields that it inherits."""
        if not (cls.docstring and cls.name.endswith("Config")):
            return
        inherited = [_SECTION.search(x.docstring.source_text) for x in cls.mro() if x.docstring]
        shared = "Shared fields:\n" + "".join(x[2].rstrip() + "\n" for x in inherited if x)
        cls.docstring.value = as_markdown(
            cls.docstring.source_text.replace(">>>", f"{shared}\n>>>", 1)
        )

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.source_text = obj.docstring.value
            obj.docstring.value = as_markdown(obj.docstring.value)
