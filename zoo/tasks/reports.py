"""What `score` returns: the task's figures, those of each class, and the worst mistakes."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from zoo.tasks import metrics

_NAMES = {"bleu": "BLEU", "chrf": "chrF", "mrr": "MRR"} | {
    x: f"ROUGE-{x[5:]}" for x in metrics.ROUGES
}
_WIDEST = 100


@dataclasses.dataclass(frozen=True)
class Mistake:
    """An example's `index` from 0 and its `input`, what was `expected`, and what was `found`.

    A higher `error` is worse. It compares the mistakes of one report, and has no unit.

    >>> worst = model.score(held_out).mistakes[0]  # doctest: +SKIP
    >>> worst.input, worst.expected, worst.found  # doctest: +SKIP
    """

    index: int
    input: Any
    expected: Any
    found: Any
    error: float


@dataclasses.dataclass(frozen=True)
class ClassScores:
    """One class's `precision`, `recall` and `f1` from 0 to 100, and the `count` in the data.

    >>> model.score(held_out).classes["pos"].recall  # doctest: +SKIP
    """

    precision: float
    recall: float
    f1: float
    count: int


class Report(dict[str, float]):
    """A dict of the task's figures, from 0 to 100. Printed, it shows the details too.

    It is made of the `scores`, and of these attributes.

    Attributes:
        classes: The `ClassScores` of each label or entity type that was expected or found.
        mistakes: Every `Mistake`, worst first.
        confusion: `confusion[expected][found]` counts examples or words that have one label each.
            `ka.plots.confusion` draws it.

    >>> report = model.score(held_out)  # doctest: +SKIP
    >>> report["macro_f1"], report.classes["pos"].recall, report.mistakes[0]  # doctest: +SKIP
    """

    def __init__(
        self,
        scores: Mapping[str, float],
        mistakes: Iterable[Mistake] = (),
        classes: Mapping[str, ClassScores] | None = None,
        confusion: Mapping[str, Counter[str]] | None = None,
    ) -> None:
        super().__init__(scores)
        self.mistakes = sorted(mistakes, key=lambda mistake: -mistake.error)
        self.classes, self.confusion = dict(classes or {}), dict(confusion or {})

    def __str__(self) -> str:
        return self.text()

    def text(self, mistakes: int = 5) -> str:
        """The figures in one line, a table of the classes, and that many of the worst mistakes.

        >>> print(model.score(held_out).text(mistakes=20))  # doctest: +SKIP
        """
        lines = [one_line(self)]
        if self.classes:
            width = max(len("class"), *map(len, self.classes))
            lines += ["", f"{'class':{width}}  precision  recall      F1   count"]
            for name, x in self.classes.items():
                figures = f"{x.precision:9.1f}  {x.recall:6.1f}  {x.f1:6.1f}  {x.count:6,}"
                lines.append(f"{name:{width}}  {figures}")
        if worst := self.mistakes[:mistakes]:
            lines += ["", f"The worst {len(worst)} of {len(self.mistakes):,} mistake(s):"]
        for one in worst:
            lines.append(f"example {one.index + 1}: {_short(one.input)}")
            lines += [f"  expected {_short(one.expected)}", f"  found    {_short(one.found)}"]
        return "\n".join(lines)


def one_line(scores: Mapping[str, float]) -> str:
    names = (_NAMES.get(name, name.replace("_", " ").replace("f1", "F1")) for name in scores)
    return ", ".join(f"{name} {x:.2f}" for name, x in zip(names, scores.values(), strict=True))


def by_class(
    expected: Iterable[tuple[Any, str]], found: Iterable[tuple[Any, str]], order: Sequence[str]
) -> dict[str, ClassScores]:
    """From (what has the label, the label) on each side."""
    sides = set(expected), set(found)
    true, said, right = (Counter(x for _, x in side) for side in (*sides, sides[0] & sides[1]))
    return {
        name: ClassScores(
            precision=100 * right[name] / max(1, said[name]),
            recall=100 * right[name] / max(1, true[name]),
            f1=200 * right[name] / (true[name] + said[name]),
            count=true[name],
        )
        for name in dict.fromkeys([*order, *sorted(true | said)])
        if true[name] or said[name]
    }


def confusion_of(
    expected: Sequence[str], found: Sequence[str], order: Sequence[str]
) -> dict[str, Counter[str]]:
    used = {*expected, *found}
    counts = {name: Counter[str]() for name in [*order, *sorted(used)] if name in used}
    for true, said in zip(expected, found, strict=True):
        counts[true][said] += 1
    return counts


def by_source(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The targets of each source, which are its references."""
    references: dict[str, list[str]] = {}
    for source, target in pairs:
        references.setdefault(source, []).append(target)
    return references


def text_mistakes(
    examples: Iterable[tuple[str, Sequence[str]]], found: Sequence[str]
) -> Iterator[Mistake]:
    """Of written texts, from each source with its references."""
    for index, ((source, expected), said) in enumerate(zip(examples, found, strict=True)):
        if said not in expected:
            yield Mistake(
                index, source, expected[0], said, 100 - metrics.sentence_chrf(said, expected)
            )


def _short(value: Any) -> str:
    shown = repr(value)
    return shown if len(shown) <= _WIDEST else shown[: _WIDEST - 3] + "..."
