"""Ranking documents for a query: by their vectors, or by a cross-encoder's score for each pair."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

import numpy as np

from zoo.data.text_pairs import TextPairs
from zoo.errors import InputError, positive_int
from zoo.processors.texts import as_texts
from zoo.tasks import embed, metrics
from zoo.tasks.engines import TextEngine
from zoo.tasks.reports import Mistake, Report
from zoo.tasks.steps import text_logits

_SCORES_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True)
class Ranked:
    """A document's `index` among those given, its `text`, and its `score` for the query.

    >>> model = zoo.load("sentence-transformers/all-MiniLM-L6-v2")
    >>> model.rank("Any fees?", ["It takes a week.", "It costs nothing."])[0].index
    1
    """

    index: int
    text: str
    score: float


class Ranker(TextEngine):
    @overload
    def rank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        top_k: int | None = None,
        batch_size: int = 32,
    ) -> list[Ranked]: ...
    @overload
    def rank(
        self,
        query: Iterable[str],
        documents: Iterable[str],
        *,
        top_k: int | None = None,
        batch_size: int = 32,
    ) -> list[list[Ranked]]: ...
    def rank(
        self,
        query: str | Iterable[str],
        documents: Iterable[str],
        *,
        top_k: int | None = None,
        batch_size: int = 32,
    ) -> list[Ranked] | list[list[Ranked]]:
        """The documents as `Ranked`, best first; all, or the `top_k`. Several queries give a list.

        An embedding model scores by `config.similarity`, and embeds the documents once in a call.
        A cross-encoder, which is a head with one output, scores by its logit for each pair.

        Args:
            query: One text, or a list.
            documents: The texts to rank.
            top_k: How many to keep.
            batch_size: How many to compute at once.

        >>> model = zoo.load("sentence-transformers/all-MiniLM-L6-v2")
        >>> model.rank("Any fees?", ["It takes a week.", "It costs nothing."])[0].text
        'It costs nothing.'
        """
        queries, texts = as_texts("query", query), as_texts("documents", documents)
        top_k = None if top_k is None else positive_int("top_k", top_k)
        results = [
            [Ranked(i, texts[i], float(scores[i])) for i in _best_first(scores)[:top_k].tolist()]
            for scores in _scores(self, queries, texts, batch_size)
        ]
        return results[0] if isinstance(query, str) else results


def score(model: TextEngine, data: TextPairs, batch_size: int) -> Report:
    """Each query is looked up among all passages and negatives of the data."""
    texts = list(dict.fromkeys(text for _, *passages in data for text in passages))
    places = {text: index for index, text in enumerate(texts)}
    firsts: dict[str, tuple[int, str]] = {}
    right: dict[str, set[int]] = {}
    for index, (query, passage, *_) in enumerate(data):
        firsts.setdefault(query, (index, passage))
        right.setdefault(query, set()).add(places[passage])
    ranks, mistakes = [], []
    for query, scores in zip(right, _scores(model, [*right], texts, batch_size), strict=True):
        if query in places and places[query] not in right[query]:  # It would only find itself.
            scores[places[query]] = -np.inf
        order = _best_first(scores)
        ranks.append(1 + np.flatnonzero(np.isin(order, [*right[query]])))
        if (best := int(ranks[-1].min())) > 1:
            mistakes.append(
                Mistake(firsts[query][0], query, firsts[query][1], texts[order[0]], best)
            )
    return Report(metrics.retrieval(ranks), mistakes)


def _scores(
    model: TextEngine, queries: Sequence[str], texts: Sequence[str], batch_size: int
) -> Iterator[np.ndarray]:
    """For each query, those of all texts."""
    config = model.config
    if "regress" in model.tasks:
        model._require("regress")
        for query in queries:
            yield np.ravel(text_logits(model, [(query, text) for text in texts], batch_size))
        return
    if config.task not in ("embed", "fill"):
        raise InputError(
            f"A {config.task} head has no one score to rank by. To rank by the encoder's vectors, "
            'load it with `task="embed"`.'
        )
    sides = zip((queries, texts), embed.retrieval_prompts(config), strict=True)
    asked, stored = (embed.vectors(model, *side, batch_size) for side in sides)
    if config.similarity == "cosine":
        asked, stored = (
            x / np.linalg.norm(x, axis=1)[:, None].clip(1e-12) for x in (asked, stored)
        )
    for some in np.array_split(asked, 1 + len(queries) * len(texts) // _SCORES_AT_ONCE):
        if config.similarity in ("cosine", "dot"):
            yield from some @ stored.T
        else:
            power = 2 if config.similarity == "euclidean" else 1
            yield from (-np.linalg.norm(stored - one, power, axis=1) for one in some)


def _best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")
