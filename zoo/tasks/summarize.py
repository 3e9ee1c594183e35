"""An encoder-decoder's output for a whole text: a summary, or the answer to an instruction."""

from collections.abc import Iterable
from typing import Any, Unpack

from zoo.configs.generation import USUAL_NEW_TOKENS, Options, Search
from zoo.errors import InputError, report
from zoo.processors.continuations import before_stop
from zoo.processors.rows import cut_before_end
from zoo.processors.sources import prefix_translates
from zoo.processors.texts import as_texts, preview
from zoo.tasks.engines import Prompt, SequenceEngine
from zoo.tasks.steps import report_cut, seeds_for


class Summarizing(SequenceEngine):
    def generate(
        self,
        prompts: str | Iterable[str],
        *,
        truncate: bool = False,
        batch_size: int = 32,
        **options: Unpack[Options],
    ) -> Any:
        """The output for each whole text, after `config.prefix`. One text gives one output.

        The options are the fields of `zoo.Generation`, and a `seed`. Their defaults are the
        checkpoint's. A text over `config.max_length` is an error, unless `truncate` cuts it there.

        Args:
            prompts: One text, or a list.
            batch_size: How many to compute at once.

        >>> zoo.load("google/flan-t5-small").generate("Name a red fruit.")  # doctest: +SKIP
        """
        search = Search.of(self.config, "generate", options, batch_size=batch_size)
        found = _written(self, as_texts("prompts", prompts), self.config.prefix, truncate, search)
        return found[0] if isinstance(prompts, str) else found

    def summarize(
        self,
        texts: str | Iterable[str],
        prefix: str | None = None,
        *,
        truncate: bool = False,
        batch_size: int = 8,
        **options: Unpack[Options],
    ) -> Any:
        """As `generate`, with the prefix and the options that the checkpoint has for summaries.

        A model that was fine-tuned with a prefix keeps that one, unless it asks for a translation.

        Args:
            texts: One text, or a list.
            prefix: In place of the checkpoint's.
            truncate, batch_size, **options: As in `generate`.

        >>> zoo.load("facebook/bart-large-cnn").summarize(article)  # doctest: +SKIP
        """
        config = self.config
        search = Search.of(config, "summarize", options, batch_size=batch_size)
        if prefix is None:
            own = "" if prefix_translates(config.prefix) else config.prefix
            prefix = own or config.by_task.get("summarize", {}).get("prefix", "")
            prefix = prefix or "summarize: " * (config.by_sentence is None)  # It has many tasks.
        found = _written(
            self, as_texts("texts", texts), as_texts("prefix", [prefix])[0], truncate, search
        )
        return found[0] if isinstance(texts, str) else found


def _written(
    model: SequenceEngine, texts: list[str], prefix: str, truncate: bool, search: Search
) -> list[str]:
    """A blank text gives ""."""
    most, tokenizer = model.config.max_length, model.tokenizer
    full = [text for text in texts if text.strip()]
    sources = tokenizer.encode([prefix + text.removeprefix(prefix) for text in full])
    long = [(text, len(ids)) for text, ids in zip(full, sources, strict=True) if len(ids) > most]
    if long and not truncate:
        raise InputError(
            f"{preview(long[0][0])} has {long[0][1]:,} tokens; the model reads {most:,}. Shorten "
            "it, or give `truncate` to have only its start read."
        )
    if long:
        report(f"{len(long):,} text(s) were cut to {most:,} tokens, first {preview(long[0][0])}.")
    sources = [cut_before_end(ids, most) for ids in sources]
    limit = search.max_new_tokens or max(USUAL_NEW_TOKENS, search.min_new_tokens)
    prompts = [
        Prompt(ids, limit, seed)
        for ids, seed in zip(sources, seeds_for(sources, search), strict=True)
    ]
    outputs, cut = [], []
    for text, (best, *_) in zip(full, model._search(prompts, search), strict=True):
        whole = tokenizer.decode(best.ids).strip()
        outputs.append(before_stop(whole, search.stop))
        cut += [text] * (not best.ended and outputs[-1] == whole)
    report_cut(cut, search)
    found = iter(outputs)
    return [next(found) if text.strip() else "" for text in texts]
