"""What the zoo raises and warns about."""

import contextlib
import numbers
import warnings
from collections.abc import Iterator
from typing import Any


class InputError(ValueError):
    """A file, text or setting that cannot be used. The message is one line, with cause and fix.

    >>> try:
    ...     zoo.TranslatorConfig.of_size("huge")
    ... except zoo.InputError as error:
    ...     print(error)
    There is no size 'huge'. Choose from tiny, small, base, big.
    """


class ForeignFileError(InputError, FileExistsError):
    """An output would replace something that we did not write."""


class DataWarning(UserWarning):
    """Some text was skipped, split or cut. Turn it into an error with `warnings.simplefilter`.

    >>> import warnings
    >>> warnings.simplefilter("error", zoo.DataWarning)  # doctest: +SKIP
    """


def report(message: str) -> None:
    # Python hides a repeated warning, but each of these is about other text.
    warnings.warn_explicit(message, DataWarning, "zoo", 0, module="zoo", registry=None)


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def positive_int(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise InputError(f"`{name}` must be a positive integer, not {value!r}.")
    return int(value)


@contextlib.contextmanager
def importing_keras() -> Iterator[None]:
    """The slim install may lack it, or the backend that it looks for by default."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, unless you meant an export's folder: then check its path. "
            "Install it; or for another backend than TensorFlow, set KERAS_BACKEND."
        ) from error
