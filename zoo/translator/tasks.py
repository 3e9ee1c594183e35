"""From texts to translations, and from translations to scores."""

import dataclasses
import functools
import statistics
from collections.abc import Sequence
from typing import Any

import keras_attn as ka
from zoo.data.batching import map_by_length
from zoo.data.splitting import UNSPACED, split_to_fit
from zoo.errors import InputError, positive_int, report
from zoo.texts import preview
from zoo.translator.config import TranslatorConfig


@dataclasses.dataclass(frozen=True)
class Translation:
    """A candidate's text, and its log-probability over its length ** length_penalty."""

    text: str
    score: float


@dataclasses.dataclass(frozen=True)
class Search:
    n_best: int
    beam_size: int
    batch_size: int = 32
    length_penalty: float = 1.0
    max_length: int | None = None

    def __post_init__(self) -> None:
        for name in ("n_best", "beam_size", "batch_size"):
            positive_int(name, getattr(self, name))
        if self.max_length is not None:
            positive_int("max_length", self.max_length)
        if self.n_best > self.beam_size:
            raise InputError(f"`n_best={self.n_best}` needs a `beam_size` at least as large.")
        if not abs(self.length_penalty) <= 10:
            raise InputError(f"`length_penalty` must be from -10 to 10: {self.length_penalty}.")

    def run(
        self, generator: ka.Generator, start_id: int, sources: list[list[int]]
    ) -> list[list[ka.Hypothesis]]:
        starts = [[start_id]] * len(sources)
        limits = [self.max_length or 2 * len(source) + 16 for source in sources]
        if self.beam_size > 1:
            names = ("beam_size", "length_penalty", "n_best")
            settings = {name: getattr(self, name) for name in names}
            return generator.beam_search(starts, sources, max_length=limits, **settings)
        return [
            [one._replace(score=one.score / (len(one.ids) + one.ended) ** self.length_penalty)]
            for one in generator.greedy_search(starts, sources, max_length=limits)
        ]


def translate(
    generator: ka.Generator,
    tokenizer: Any,
    config: TranslatorConfig,
    texts: list[str],
    prefix: str,
    search: Search,
) -> list[list[Translation]]:
    """The ranked candidates for each text."""
    parts = _sources(tokenizer, config, texts, prefix)
    sources = [source for text_parts in parts for source in text_parts]
    found = iter(
        map_by_length(
            functools.partial(search.run, generator, config.start_id),
            sources,
            search.batch_size,
            len,
        )
    )
    results, cut = [], []
    for text, text_parts in zip(texts, parts, strict=True):
        ranked_parts = [next(found) for _ in text_parts]
        if not all(ranked[0].ended for ranked in ranked_parts):
            cut.append(text)
        # The n-th candidate of a split text joins the n-th candidates of its parts.
        candidates = [_joined(tokenizer, same) for same in zip(*ranked_parts, strict=False)]
        results.append(candidates or [Translation("", 0.0)])
    if cut:
        report(
            f"{len(cut):,} translation(s) reached the most tokens allowed and were cut there, "
            f"first that of {preview(cut[0])}. To allow more, translate with a `max_length`."
        )
    return results


def corpus_scores(translations: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    import sacrebleu

    found, expected = list(translations), [list(references)]
    text, splitter = "".join(references), "13a"
    if len(UNSPACED.findall(text)) > len(text) / 2:  # Or a sentence would be one word.
        splitter = "char"
        report("The references have no spaces between words, so BLEU counts characters.")
    return {
        "bleu": sacrebleu.corpus_bleu(found, expected, tokenize=splitter).score,
        "chrf": sacrebleu.corpus_chrf(found, expected).score,
    }


def _sources(
    tokenizer: Any, config: TranslatorConfig, texts: list[str], prefix: str
) -> list[list[list[int]]]:
    """The ids of each text's parts: none if it is blank, several if it is over the limit."""

    def count_tokens(text: str) -> int:
        return len(tokenizer.encode([prefix + text])[0])

    if not isinstance(prefix, str) or count_tokens("") > config.max_length:
        raise InputError(f"`prefix` must be a string within the length limit, not {prefix!r:.60}.")
    limit = min(config.split_length or config.max_length, config.max_length)
    sources: list[list[list[int]]] = []
    long = []
    for text, ids in zip(texts, tokenizer.encode([prefix + text for text in texts]), strict=True):
        if not text.strip() or len(ids) == 1:
            sources.append([])
        elif len(ids) <= limit:
            sources.append([ids])
        else:
            # A sentence that is somewhat too long still fares better whole than in halves.
            parts = split_to_fit(text, count_tokens, limit, most=2 * config.max_length)
            sources.append(tokenizer.encode([prefix + part for part in parts]))
            long += [text] * (len(parts) > 1 or len(ids) > config.max_length)
    if long:
        report(
            f"{len(long):,} text(s) are over the {limit} tokens that the model is used to, and are "
            f"translated sentence by sentence, first {preview(long[0])}."
        )
    return sources


def _joined(tokenizer: Any, parts: Sequence[ka.Hypothesis]) -> Translation:
    text = " ".join(tokenizer.decode(part.ids) for part in parts)
    # Byte pieces can spell a line break, which would shift every later line of a file.
    return Translation(
        " ".join(text.splitlines()).strip(), statistics.fmean(part.score for part in parts)
    )
