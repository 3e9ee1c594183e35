"""How well a language model predicts a text, and how well it answers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Unpack, overload

from zoo.configs.generation import Options
from zoo.data.documents import Documents
from zoo.errors import InputError
from zoo.processors.grouping import chunks
from zoo.processors.texts import as_texts, preview
from zoo.tasks import metrics
from zoo.tasks.engines import LanguageEngine
from zoo.tasks.generate import Generating
from zoo.tasks.reports import Report, by_source, text_mistakes


class LanguageTasks(Generating):
    @property
    def tasks(self) -> tuple[str, ...]:
        has_template = self._tokenizer and self._tokenizer.settings.get("chat_template")
        return ("generate", *["chat"] * bool(has_template))

    @overload
    def perplexity(self, texts: str, *, batch_size: int = 32) -> float: ...
    @overload
    def perplexity(self, texts: Iterable[str], *, batch_size: int = 32) -> list[float]: ...
    def perplexity(self, texts: str | Iterable[str], *, batch_size: int = 32) -> Any:
        """For each text, exp of the mean loss of its tokens after the first. Lower is likelier.

        A text over `config.max_length` is read in windows that overlap by half. One of a single
        token is read after the start token.

        Args:
            texts: A list gives a list, and one text a float.
            batch_size: How many to compute at once.

        >>> model.perplexity(["The dog barks.", "Barks dog the."])  # doctest: +SKIP
        """
        items = as_texts("texts", texts)
        found = []
        for text, (loss, count) in zip(items, _losses(self, items, batch_size), strict=True):
            if not count:
                raise InputError(f"{preview(text)} has no tokens, and so no perplexity.")
            found.append(math.exp(loss / count))
        return found[0] if isinstance(texts, str) else found

    def score(
        self, data: Any, y: Any = None, *, batch_size: int = 32, **options: Unpack[Options]
    ) -> Report:
        """The "perplexity" of all of `Documents`; or for pairs, the answers' "bleu" and "chrf".

        Pairs with the same prompt are its references. The options are those of `generate`, but that
        the search is greedy by default.

        Args:
            data, y: Texts or pairs; or the prompts, and then their answers.
            batch_size: How many to compute at once.

        >>> model.score(zoo.Documents.from_files("held_out.txt"))["perplexity"]  # doctest: +SKIP
        """
        corpus = self._corpus(data, y)
        if isinstance(corpus, Documents):
            for name in options:
                raise InputError(f"`{name}` does not apply to the perplexity of a text.")
            losses, counts = zip(*_losses(self, corpus.texts(), batch_size), strict=True)
            return Report({"perplexity": math.exp(sum(losses) / sum(counts))})
        references = by_source(corpus)
        write = self.chat if pairs_are_chat(self) else self.generate
        draws = options.keys() & {"temperature", "top_k", "top_p"}
        settings: Any = options if draws else {"temperature": 0.0, **options}
        found = [text.strip() for text in write([*references], batch_size=batch_size, **settings)]
        return Report(
            metrics.translation(found, [*references.values()]),
            text_mistakes(references.items(), found),
        )


def pairs_are_chat(model: LanguageEngine) -> bool:
    return model.config.pairs_as_chat and bool(model.tokenizer.settings.get("chat_template"))


def _losses(
    model: LanguageEngine, texts: Iterable[str], batch_size: int
) -> Iterator[tuple[float, int]]:
    """Each text's summed loss, and the number of tokens in that."""
    for some in chunks(texts, 1024):
        rows = [[model.config.start_id] * (len(x) < 2) + x for x in model.tokenizer.encode(some)]
        windows = [[*_windows(ids, model.config.max_length)] for ids in rows]
        found = iter(model._token_losses([ids for each in windows for ids, _ in each], batch_size))
        for ids, each in zip(rows, windows, strict=True):
            yield (
                sum(float(next(found)[-new:].sum(dtype="float64")) for _, new in each),
                len(ids) - 1,
            )


def _windows(ids: Sequence[int], length: int) -> Iterator[tuple[Sequence[int], int]]:
    """Each with the number of tokens at its end that no earlier one has scored."""
    done = 1
    while done < len(ids):
        end = min(len(ids), max(length, done + max(1, length // 2)))
        yield ids[max(0, end - length) : end], end - done
        done = end
