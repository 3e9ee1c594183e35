"""Translation, and the other tasks that a prefix can ask of a sequence-to-sequence model."""

import dataclasses
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict, Unpack, overload

from zoo.configs.generation import Search
from zoo.configs.translator import TranslatorConfig
from zoo.data.parallel import ParallelText
from zoo.errors import InputError, positive_int, report
from zoo.processors import gaps, sources
from zoo.processors.continuations import before_stop
from zoo.processors.sources import Source
from zoo.processors.texts import as_texts, preview
from zoo.tasks import metrics
from zoo.tasks.engines import Hypothesis, Prompt, SequenceEngine
from zoo.tasks.reports import Report, by_source, text_mistakes
from zoo.tasks.steps import seeds_for
from zoo.tasks.summarize import Summarizing


@dataclasses.dataclass(frozen=True)
class Translation:
    """A candidate's `text`, and its `score`: the log-probability over length ** length_penalty.

    >>> model = zoo.load("google-t5/t5-small", prefix="translate English to German: ")
    >>> model.candidates("The house is small.")[0].text
    'Das Haus ist klein.'
    """

    text: str
    score: float


class Options(TypedDict, total=False):
    """The keyword arguments of `translate`."""

    beam_size: int | None
    batch_size: int
    length_penalty: float | None
    max_length: int | None
    by_sentence: bool | None


class Translating(Summarizing):
    @property
    def tasks(self) -> tuple[str, ...]:
        return ("translate", "summarize", "generate")

    @overload
    def translate(
        self, texts: str, prefix: str | None = None, **options: Unpack[Options]
    ) -> str: ...
    @overload
    def translate(
        self, texts: Iterable[str], prefix: str | None = None, **options: Unpack[Options]
    ) -> list[str]: ...
    def translate(
        self,
        texts: str | Iterable[str],
        prefix: str | None = None,
        *,
        beam_size: int | None = None,
        batch_size: int = 32,
        length_penalty: float | None = None,
        max_length: int | None = None,
        by_sentence: bool | None = None,
    ) -> str | list[str]:
        """Translates a list of texts into a list in the same order, or one text into one.

        A blank text gives "". Characters that the vocabulary cannot spell are copied from the
        source; where that fails, U+FFFD marks the gap. A gap, and a translation that is cut at
        `max_length`, come with a `DataWarning`.

        Args:
            texts: The sources.
            prefix: Put before each text, for models that are told their task. By default the
                config's.
            beam_size: 1 is greedy search. By default the config's: 4, or a checkpoint's own.
            batch_size: The sentences in a batch. It does not change the results.
            length_penalty: Higher favours longer translations in beam search. By default the
                config's.
            max_length: The most tokens in a sentence's translation; by default twice the
                source's and 16, up to `config.max_new_tokens`.
            by_sentence: Whether the model reads each sentence on its own. By default it does for
                a translation, and reads the whole text if the prefix asks for another task.

        >>> model = zoo.load("google-t5/t5-small", prefix="translate English to German: ")
        >>> model.translate("The house is small.")
        'Das Haus ist klein.'
        """
        options = beam_size, batch_size, length_penalty, max_length
        search = search_for(self.config, 1, *options, needs_scores=False)
        best = [ranked[0].text for ranked in _ranked(self, texts, prefix, by_sentence, search)]
        return best[0] if isinstance(texts, str) else best

    @overload
    def candidates(
        self, texts: str, prefix: str | None = None, *, n_best: int = 4, **options: Unpack[Options]
    ) -> list[Translation]: ...
    @overload
    def candidates(
        self,
        texts: Iterable[str],
        prefix: str | None = None,
        *,
        n_best: int = 4,
        **options: Unpack[Options],
    ) -> list[list[Translation]]: ...
    def candidates(
        self,
        texts: Iterable[str],
        prefix: str | None = None,
        *,
        n_best: int = 4,
        **options: Unpack[Options],
    ) -> list[Translation] | list[list[Translation]]:
        """For each of the `texts`, a list of up to `n_best` of `Translation`, best first.

        `prefix` and the `options` are those of `translate`.

        >>> model = zoo.load("google-t5/t5-small", prefix="translate English to German: ")
        >>> len(model.candidates("The house is small.", n_best=3))
        3
        """
        settings: dict[str, Any] = dict(options)
        by_sentence = settings.pop("by_sentence", None)
        ranked = _ranked(
            self, texts, prefix, by_sentence, search_for(self.config, n_best, **settings)
        )
        return ranked[0] if isinstance(texts, str) else ranked

    def score(
        self,
        corpus: ParallelText,
        prefix: str | None = None,
        *,
        task: str = "translate",
        **options: Any,
    ) -> Report:
        """A `Report` of sacreBLEU's default "bleu" and "chrf" on the pairs of a `corpus`.

        `prefix` and the `options` are those of `translate`. For scripts without spaces, BLEU counts
        characters. With `task="summarize"`, the options are those of that method, and the figures
        are "rouge1", "rouge2" and "rougeL". Pairs with the same text are then its references.

        >>> model.score(zoo.ParallelText.multi30k("test"))["bleu"]  # doctest: +SKIP
        """
        pairs = self._corpus(corpus)
        pairs = pairs if isinstance(pairs, ParallelText) else ParallelText(pairs)
        if task not in ("translate", "summarize"):
            raise InputError(f'`task` must be "translate" or "summarize", not {task!r}.')
        examples = (
            [(x, [y]) for x, y in pairs] if task == "translate" else [*by_source(pairs).items()]
        )
        texts, references = zip(*examples, strict=True)
        found = getattr(self, task)(texts, prefix, **options)
        measure = metrics.translation if task == "translate" else metrics.summaries
        return Report(measure(found, references), text_mistakes(examples, found))


def search_for(
    config: TranslatorConfig,
    n_best: int,
    beam_size: int | None = None,
    batch_size: int = 32,
    length_penalty: float | None = None,
    max_length: int | None = None,
    needs_scores: bool = True,
) -> Search:
    """The config supplies what is not given."""
    if beam_size is None and positive_int("n_best", n_best) > 1:
        beam_size = max(config.beam_size, n_best)
    options = {"beam_size": beam_size, "length_penalty": length_penalty}
    sizes = {"n_best": n_best, "batch_size": batch_size, "max_length": max_length}
    return Search.of(config, "translate", options, **sizes, needs_scores=needs_scores)


def translated(
    model: SequenceEngine, rows: list[list[int]], search: Search
) -> Sequence[Sequence[Hypothesis]]:
    def limit(ids: list[int]) -> int:
        usual = max(2 * len(ids), search.min_new_tokens) + 16
        return search.max_length or min(usual, search.max_new_tokens or usual)

    seeds = seeds_for(rows, search)
    return model._search([*map(Prompt, rows, map(limit, rows), seeds)], search)


def _ranked(
    model: SequenceEngine,
    texts: Iterable[str],
    prefix: str | None,
    by_sentence: bool | None,
    search: Search,
) -> list[list[Translation]]:
    tokenizer, items = model.tokenizer, as_texts("texts", texts)
    if prefix is None:  # A text that already has it must not get it twice.
        prefix = model.config.prefix
        items = [text.removeprefix(prefix) for text in items]
    prepared = sources.prepare(model.config, tokenizer, items, prefix, by_sentence)
    found = iter(translated(model, [ids for source in prepared for ids in source.ids], search))
    results, cut, with_gaps = [], [], []
    for source in prepared:
        parts = [next(found) for _ in source.ids]
        # The n-th candidate of a split text joins the n-th candidates of its parts.
        candidates = [
            finish(tokenizer, source, same, search.stop) for same in zip(*parts, strict=False)
        ]
        results.append([translation for translation, _ in candidates] or [Translation("", 0.0)])
        cut += [source.text] * any(not ranked[0].ended for ranked in parts)
        with_gaps += [source.text for _, is_whole in candidates[:1] if not is_whole]
    if cut:
        report(
            f"{len(cut):,} translation(s) reached the most tokens allowed and were cut there, "
            f"first that of {preview(cut[0])}. To allow more, translate with a `max_length`."
        )
    if with_gaps:
        report(
            f"{len(with_gaps):,} translation(s) involve characters that the model's vocabulary "
            f"cannot spell, and may have gaps. Check them, first that of {preview(with_gaps[0])}."
        )
    return results


def finish(
    tokenizer: Any, source: Source, parts: Sequence[Hypothesis], stops: Sequence[str] = ()
) -> tuple[Translation, bool]:
    """Joins the parts' texts. Also says whether it is without gaps."""
    filled = [
        gaps.fill(
            before_stop(tokenizer.decode(part.ids), stops).strip(),
            gaps.find(tokenizer, text) if tokenizer.unknown_id in ids else [],
            must_keep=source.is_translation,
        )
        for part, text, ids in zip(parts, source.parts, source.ids, strict=True)
    ]
    # Byte pieces can spell a line break, which would shift every later line of a file.
    text = " ".join(" ".join(text for text, _ in filled).splitlines()).strip()
    score = statistics.fmean(part.score for part in parts)
    return Translation(text, score), all(is_whole for _, is_whole in filled)
