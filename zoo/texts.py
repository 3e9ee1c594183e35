"""The shape of every task method: a list gives a list, and one item gives one result."""

from typing import Any

from zoo.errors import InputError


def as_texts(name: str, texts: Any) -> list[str]:
    """One string, or any iterable of them, as a checked list."""
    if isinstance(texts, str):
        texts = [texts]
    if isinstance(texts, bytes | dict) or not hasattr(texts, "__iter__"):
        raise InputError(f"`{name}` must be a string or a list of strings, not {texts!r:.80}.")
    items = list(texts)
    for index, text in enumerate(items):
        if not isinstance(text, str):
            raise InputError(f"`{name}[{index}]` must be a string, not {text!r:.80}.")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(
                f"`{name}[{index}]` has a lone surrogate; it was decoded with the wrong encoding."
            ) from None
    return [str(text) for text in items]


def preview(text: str) -> str:
    """The start of a text, by which a message points to it."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
