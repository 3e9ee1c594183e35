"""Questions whose answers are spans of a context."""

import numbers
import re
from collections.abc import Iterable
from typing import Any, Self

from zoo.data.examples import Examples, as_number, one_column, parts, text_of
from zoo.data.lines import read_all_lines
from zoo.data.tables import Column, Table, parse_json
from zoo.errors import InputError
from zoo.files import PathLike

Answer = tuple[str, int]


class Questions(Examples[tuple[str, str, tuple[Answer, ...]]]):
    """(question, context, answers). An answer is (text, start character), or just its text.

    No answers means that the context has none. Training uses the first. `from_file` reads SQuAD's
    JSON, or a table with `question_column`, `context_column` and `answer_column`.

    >>> next(iter(zoo.Questions([("Who?", "It was Ada.", ["Ada"])])))[2]
    (('Ada', 7),)
    """

    _NAMES = frozenset({"question", "context", "answer", "answers"})

    @classmethod
    def from_file(cls, path: PathLike, *, encoding: str | None = None, **columns: Any) -> Self:
        """Reads SQuAD JSON (1.1 or 2.0), CSV, TSV or JSON Lines; plain or gzip."""
        text = "\n".join(read_all_lines(path, encoding))
        if not text.lstrip().startswith("{") or not re.search(r'"paragraphs"\s*:', text):
            return super().from_file(path, encoding=encoding, **columns)
        if any(value is not None for value in columns.values()):
            raise InputError(f"{path} is SQuAD JSON, which has no columns to choose.")
        try:
            return cls(
                [
                    cls._checked(
                        (asked["question"], paragraph["context"], asked["answers"]),
                        f"{path}, question {asked.get('id', asked['question'])!r}",
                    )
                    for article in parse_json(text, str(path))["data"]
                    for paragraph in article["paragraphs"]
                    for asked in paragraph["qas"]
                ],
                str(path),
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} does not have SQuAD's structure: {error!r}.") from None

    @classmethod
    def _pick(
        cls,
        table: Table,
        question_column: Column | None = None,
        context_column: Column | None = None,
        answer_column: Column | None = None,
    ) -> Iterable[Any]:
        columns = (
            one_column(table, question_column, "question_column", {"question"}),
            one_column(table, context_column, "context_column", {"context"}),
            one_column(table, answer_column, "answer_column", {"answer", "answers", "answertext"}),
        )
        starts = table.guess({"answerstart", "start"})
        for _, cells in table.rows:
            question, context, answer = (cells[index] for index in columns)
            start = as_number(str(cells[starts[0]])) if starts else None
            has_start = start is not None and isinstance(answer, str) and answer.strip()
            yield question, context, [(answer, int(start or 0))] if has_start else answer

    @classmethod
    def _checked(cls, example: Any, place: str) -> tuple[str, str, tuple[Answer, ...]]:
        question, context, answers = parts(example, place, ("question", "context", "answers"))
        if isinstance(answers, dict):  # {"text": [...], "answer_start": [...]}
            texts, starts = answers.get("text", ()), answers.get("answer_start")
            if isinstance(starts, list) and len(starts) != len(texts):
                raise InputError(f"{place}: {len(texts)} answers, but {len(starts)} starts.")
            answers = (
                list(zip(texts, starts, strict=True)) if isinstance(starts, list) else [answers]
            )
        elif not isinstance(answers, list | tuple):
            answers = [answers] if text_of(answers, place).strip() else []
        located = tuple(_located(answer, text_of(context, place), place) for answer in answers)
        return text_of(question, place), text_of(context, place), located


def _located(answer: Any, context: str, place: str) -> Answer:
    if isinstance(answer, dict):
        answer = answer.get("text"), answer.get("answer_start")
    text, start = (
        (answer, None) if isinstance(answer, str) else parts(answer, place, ("text", "at"))
    )
    text = text_of(text, place).strip()
    places = [found.start() for found in re.finditer(f"(?={re.escape(text)})", context) if text]
    if not places:
        raise InputError(f"{place}: the answer {text!r:.60} is not in its context.")
    start = int(start) if isinstance(start, str) and start.strip().isdecimal() else start
    if not isinstance(start, numbers.Integral):  # The "12" of "in 2012 he was 12" is a whole word.
        word = re.search(rf"(?<!\w){re.escape(text)}(?!\w)", context)
        return text, word.start() if word else places[0]
    # Offsets that were counted in bytes, or before spaces were cleaned, are near the right place.
    return text, min(places, key=lambda at: abs(at - int(start)))
