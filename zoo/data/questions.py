"""Questions whose answers are spans of a context."""

import re
from collections.abc import Iterable
from typing import Any, Self

from zoo.data.cells import MISSING, as_number, is_blank, is_list, parts, text_of
from zoo.data.examples import Examples
from zoo.data.tables import Column, Table, parse_json
from zoo.errors import InputError

Answer = tuple[str, int]

_ANSWERS = {"answer", "answers", "answertext", "answerstext"}


class Questions(Examples[tuple[str, str, tuple[Answer, ...]]]):
    """(question, context, answers). An answer is (text, start character), or just its text.

    No answers means that the context has none. Training uses the first. `from_file` reads SQuAD's
    JSON (1.1 or 2.0), or CSV, TSV, JSON Lines, Parquet or .xlsx. For a table, it and `from_frame`
    take `question_column`, `context_column` and `answer_column`.

    Args:
        examples: Tuples of those three.
        name: What messages call this data.

    >>> next(iter(zoo.Questions([("Who?", "It was Ada.", ["Ada"])])))[2]
    (('Ada', 7),)
    """

    _NAMES = frozenset({"question", "context", "answer", "answers"})

    @classmethod
    def _from_lines(cls, name: str, lines: list[str], /, **columns: Any) -> Self:
        text = "\n".join(lines)
        if not text.lstrip().startswith("{") or not re.search(r'"paragraphs"\s*:', text):
            return super()._from_lines(name, lines, **columns)
        if any(value is not None for value in columns.values()):
            raise InputError(f"{name} is SQuAD JSON, which has no columns to choose.")
        try:
            rows = [
                [asked["question"], paragraph["context"], asked["answers"]]
                for article in parse_json(text, name)["data"]
                for paragraph in article["paragraphs"]
                for asked in paragraph["qas"]
            ]
        except (KeyError, TypeError) as error:
            raise InputError(f"{name} does not have SQuAD's structure: {error!r}.") from None
        header = ["question", "context", "answers"]
        return cls._from_table(Table(name, header, list(enumerate(rows, start=1)), "question"))

    def _pick(
        self,
        table: Table,
        question_column: Column | None = None,
        context_column: Column | None = None,
        answer_column: Column | None = None,
    ) -> Iterable[Any]:
        columns = (
            table.find(question_column, "question_column", {"question"}),
            table.find(context_column, "context_column", {"context"}),
            table.find(answer_column, "answer_column", _ANSWERS),
        )
        starts = table.named({"answerstart", "answersanswerstart", "start"})
        for _, row in table.rows:
            question, context, answer = (row[index] for index in columns)
            start = row[starts[0]] if starts else None
            if is_list(answer) and is_list(start):
                answer = {"text": answer, "answer_start": start}
            elif answer is MISSING and (as_number(str(start)) or 0) > 0:
                answer = [answer]  # It has a start, so it was lost: an error.
            elif is_blank(answer):
                answer = []
            elif isinstance(answer, str):
                answer = [(answer, start)]
            yield question, context, answer

    @staticmethod
    def _checked(example: Any, place: str) -> tuple[str, str, tuple[Answer, ...]]:
        question, context, answers = parts(example, place, ("question", "context", "answers"))
        if isinstance(answers, dict):  # {"text": [...], "answer_start": [...]}
            texts, starts = answers.get("text", ()), answers.get("answer_start", 0)
            if is_list(starts) and len(starts) != len(texts):
                raise InputError(f"{place}: {len(texts)} answers, but {len(starts)} starts.")
            answers = zip(texts, starts, strict=True) if is_list(starts) else [answers]
        elif not is_list(answers):
            answers = [answers] if text_of(answers, place).strip() else []
        question, context = text_of(question, place), text_of(context, place)
        if not context.strip():
            raise InputError(f"{place}: the context is blank.")
        return question, context, tuple(_located(answer, context, place) for answer in answers)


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
    if (near := as_number(str(start))) is None:  # The "12" of "in 2012 he was 12" is a whole word.
        word = re.search(rf"(?<!\w){re.escape(text)}(?!\w)", context)
        return text, word.start() if word else places[0]
    # Offsets that were counted in bytes, or before spaces were cleaned, are near the right place.
    return text, min(places, key=lambda at: abs(at - near))
