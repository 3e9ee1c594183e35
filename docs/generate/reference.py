"""The API reference: which names and methods go on which page. mkdocstrings draws them."""

import inspect
import re
from collections import defaultdict
from typing import Any

import keras_attn as ka
import zoo

NAMES: dict[str, Any] = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (ka, ka.plots, zoo)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
# The first page whose pattern fits a name's module gets it.
_PAGES = {
    "layers": ("Layers", r"keras_attn\.layers"),
    "functions": ("Attention, masks and positions as functions", r"keras_attn\.functional"),
    "decoding": ("Decoding", r"keras_attn\.decoding"),
    "training": ("Training and devices", r"keras_attn\.(training|backend)"),
    "plots": ("Attention maps and plots", r"keras_attn"),
    "load": ("Loading, checkpoints and errors", r"zoo\.(loading|errors|training|export)"),
    "encoders": ("Text encoders", r"zoo\.\w+\.bert"),
    "translators": ("Translators", r"zoo\.\w+\.translator"),
    "language-models": ("Language models", r"zoo\.\w+\.(language|generat)"),
    "speech": ("Speech models", r"zoo\.\w+\.transcribe"),
    "vision": ("Vision models", r"zoo\.\w+\.vit"),
    "data": ("Data", r"zoo\.data"),
    "results": ("Results of the task methods", r"zoo"),
}


def methods(kind: Any) -> list[str]:
    """Those of a class that are for users: ours, inherited ones too, that have an example."""
    owners = [
        x for x in getattr(kind, "__mro__", []) if x.__module__.startswith(("keras_attn", "zoo"))
    ]
    names = {name for owner in owners for name in vars(owner) if not name.startswith("_")}
    found = {name: getattr(kind, name) for name in sorted(names)}
    return [
        name for name, x in found.items() if inspect.isroutine(x) and ">>>" in (x.__doc__ or "")
    ]


def pages() -> dict[str, str]:
    entries = defaultdict(list)
    for name, value in sorted(
        NAMES.items(), key=lambda item: (item[1] is not zoo.load, item[0].lower())
    ):
        page = next(key for key, (_, fits) in _PAGES.items() if re.match(fits, value.__module__))
        shown = methods(value) or "false"
        options = f"options: {{members: {shown}, inherited_members: {shown}}}"
        entries[page].append(f"::: {name}\n    {options}")
    return {
        f"reference/{page}.md": "\n\n".join([f"# {title}", *entries[page]])
        for page, (title, _) in _PAGES.items()
    }


def with_links(markdown: str) -> str:
    """Outside code blocks, `ka.Name` and `zoo.Name` lead to the reference, or fail the build."""

    def linked(found: re.Match[str]) -> str:
        return f"[{found[0]}][{found[1].replace('ka.', 'keras_attn.')}]" if found[1] else found[0]

    return re.sub(r"(?s)```.*?```|(?<!\[)`((?:ka|zoo)\.[\w.]*\w)`", linked, markdown)
