"""What the task methods return."""

import dataclasses
import unicodedata


@dataclasses.dataclass(frozen=True)
class Choice:
    """The likeliest choice: its `index`, `text` and probability. `scores` has those of all."""

    index: int
    text: str
    score: float
    scores: list[float]


@dataclasses.dataclass(frozen=True)
class Span:
    """A part of a text: `text` is `original[start:end]`. An answer's `label` is "answer"."""

    text: str
    label: str
    start: int
    end: int
    score: float


@dataclasses.dataclass(frozen=True)
class Filler:
    """A token that could stand at the mask: its `text`, probability and id."""

    text: str
    score: float
    token_id: int


def span(text: str, start: int, end: int, label: str, score: float) -> Span:
    """Leaves out the spaces that a token brings, and takes in the accents that it has dropped."""
    while start < end and text[start].isspace():
        start += 1
    while start < end and text[end - 1].isspace():
        end -= 1
    while start < end < len(text) and unicodedata.category(text[end]).startswith("M"):
        end += 1
    return Span(text[start:end], label, start, end, float(score))
