"""The shape of every task method: a list gives a list, and one item gives one result."""

from typing import Any

from zoo.errors import InputError


def as_texts(name: str, texts: Any) -> list[str]:
    """One string, or any iterable of them, as a checked list."""
    items = [texts] if isinstance(texts, str) else list(_iterable(name, texts))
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


def as_texts_or_pairs(name: str, texts: Any) -> tuple[list[Any], bool]:
    """Also says whether it was one item: a string, or a tuple of two strings."""
    is_pair = isinstance(texts, tuple) and [isinstance(x, str) for x in texts] == [True, True]
    if is_one := is_pair or isinstance(texts, str):
        texts = [texts]
    items: list[Any] = []
    for index, item in enumerate(_iterable(name, texts)):
        parts = as_texts(f"{name}[{index}]", item)
        if not isinstance(item, str) and len(parts) != 2:
            raise InputError(f"`{name}[{index}]` must be a text or a pair, not {len(parts)} texts.")
        items.append(parts[0] if isinstance(item, str) else tuple(parts))
    return items, is_one


def as_lists(name: str, lists: Any) -> list[list[str]]:
    items = list(_iterable(name, lists))
    if any(isinstance(item, str) for item in items):
        raise InputError(f"`{name}` must be a list of lists of strings.")
    return [as_texts(f"{name}[{index}]", item) for index, item in enumerate(items)]


def _iterable(name: str, texts: Any) -> Any:
    if isinstance(texts, bytes | dict | set) or not hasattr(texts, "__iter__"):
        raise InputError(f"`{name}` must be a string or a list of strings, not {texts!r:.80}.")
    return texts


def preview(text: str) -> str:
    """The start of a text, by which a message points to it."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
