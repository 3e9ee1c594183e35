"""Continuing a text, at once or piece by piece, and chat."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack, overload

from zoo.configs.generation import USUAL_NEW_TOKENS, Options, Search
from zoo.errors import InputError
from zoo.processors import chat
from zoo.processors.chat import Message, Messages
from zoo.processors.continuations import Continuation
from zoo.processors.grouping import chunks
from zoo.processors.texts import as_texts, preview
from zoo.tasks.engines import LanguageEngine, Prompt
from zoo.tasks.steps import report_cut, seeds_for

_STEPS_AT_ONCE = 16  # Where nobody waits for each token.


class Generating(LanguageEngine):
    @overload
    def generate(
        self, prompts: str, *, batch_size: int = 32, **options: Unpack[Options]
    ) -> str: ...
    @overload
    def generate(
        self, prompts: Iterable[str], *, batch_size: int = 32, **options: Unpack[Options]
    ) -> list[str]: ...
    def generate(
        self, prompts: str | Iterable[str], *, batch_size: int = 32, **options: Unpack[Options]
    ) -> str | list[str]:
        """The text that follows each of the `prompts`, without it. One prompt gives one text.

        The options are the fields of `zoo.Generation`, and a `seed`. Their defaults are the
        checkpoint's. A prompt's result depends neither on the others nor on `batch_size`. A prompt
        that the list has several times gets a new draw each time.

        A text that is cut at a limit which the call did not set gives a `DataWarning`. A prompt
        that does not fit with its `max_new_tokens` is an error. A special token that a prompt
        spells out is that token.

        >>> model.generate("Once upon a", temperature=0.8, stop=["."], seed=0)  # doctest: +SKIP
        """
        search = Search.of(self.config, "generate", options, batch_size=batch_size)
        texts = as_texts("prompts", prompts)
        found = _complete(self, [_Writing.after_text(self, text, search) for text in texts], search)
        return found[0] if isinstance(prompts, str) else found

    def chat(
        self,
        messages: Messages | Iterable[Messages],
        *,
        template_options: Mapping[str, Any] | None = None,
        batch_size: int = 32,
        **options: Unpack[Options],
    ) -> Any:
        """The assistant's answer to `messages`: a user's text, or a list of {"role", "content"}.

        A list of those gives a list of answers. The checkpoint's template runs in Jinja's sandbox,
        and a message that spells a special token stays text.

        Args:
            template_options: Variables for the template, such as Qwen3's `enable_thinking`.
            batch_size, **options: As in `generate`.

        >>> model.chat("What is attention?")  # doctest: +SKIP
        """
        search = Search.of(self.config, "generate", options, batch_size=batch_size)
        chats: Any = [messages] if (is_one := chat.is_one_chat(messages)) else messages
        found = _complete(
            self, [_Writing.answer(self, x, template_options, search) for x in chats], search
        )
        return found[0] if is_one else found

    def stream(
        self,
        prompt: Messages,
        *,
        template_options: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Iterator[str]:
        """In pieces, what `generate` gives for a text, or `chat` for a list of messages.

        With beam search it yields the whole text at once, and `stop` cuts that afterwards.

        Args:
            prompt: One text, or one list of messages.
            template_options, **options: As in `chat`.

        >>> for piece in model.stream([{"role": "user", "content": "Hi"}]):  # doctest: +SKIP
        ...     print(piece, end="", flush=True)
        """
        search = Search.of(self.config, "generate", options)
        if not isinstance(prompt, str):
            return _pieces(self, _Writing.answer(self, prompt, template_options, search), search)
        if template_options is not None:
            raise InputError("`template_options` are for a list of messages, not for a plain text.")
        return _pieces(
            self, _Writing.after_text(self, as_texts("prompt", prompt)[0], search), search
        )

    def conversation(
        self,
        system: str | None = None,
        *,
        template_options: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> "Conversation":
        """A `Conversation`, which keeps its messages and does not read them again at each turn.

        Args:
            system: The system message.
            template_options, **options: As in `chat`.

        >>> talk = model.conversation(system="Be brief.", temperature=0.7)  # doctest: +SKIP
        """
        search = Search.of(self.config, "generate", options)
        chat.chat_ids(self.tokenizer, "Hello", template_options)  # Without a template, fail now.
        return Conversation(self, system, template_options, search)


class Conversation:
    """Made by a language model's `conversation`. Begin a new one after training the model.

    Its `model`, `system` message, template `variables` and `search` come from that call.

    Attributes:
        messages: The list of {"role", "content"} so far, which may be edited between turns.

    >>> talk = model.conversation("Answer in one sentence.")  # doctest: +SKIP
    >>> talk.chat("I am Ada."), talk.chat("Who am I?")  # doctest: +SKIP
    """

    def __init__(
        self, model: LanguageEngine, system: str | None, variables: Any, search: Search
    ) -> None:
        self.messages: list[Message] = (
            [] if system is None else [{"role": "system", "content": system}]
        )
        self._model, self._variables, self._search = model, variables, search
        self._cache = model._new_cache()

    def chat(self, text: str) -> str:
        """The answer to the user's next text.

        >>> talk = model.conversation()  # doctest: +SKIP
        >>> talk.chat("I am Ada.")  # doctest: +SKIP
        """
        return "".join(self.stream(text))

    def stream(self, text: str) -> Iterator[str]:
        """The answer to `text`, in pieces. If you stop early, `messages` has it as far as it came.

        >>> for piece in talk.stream("Who am I?"):  # doctest: +SKIP
        ...     print(piece, end="")
        """
        turn = [{"role": "user", "content": text}, answer := {"role": "assistant", "content": ""}]
        writing = _Writing.answer(
            self._model, [*self.messages, turn[0]], self._variables, self._search
        )
        pieces = _pieces(self._model, writing, self._search, self._cache)
        self.messages += turn
        for piece in pieces:
            answer["content"] += piece
            yield piece


class _Writing:
    """One prompt, and the tokens that have been written after it."""

    def __init__(
        self, model: LanguageEngine, name: str, ids: list[int], before: list[int], search: Search
    ) -> None:
        config, self.name, self.prompt_ids = model.config, name, ids
        self.reader, self.ids = Continuation(model.tokenizer, before, search.stop), list[int]()
        room = config.max_length - len(self.prompt_ids)
        if (needed := search.max_length or 1) > room:
            what = f"The prompt {preview(name)}" if before else f"The chat up to {preview(name)}"
            fix = "Shorten it" if before else "Drop or shorten some of its messages"
            raise InputError(
                f"{what} has {len(self.prompt_ids):,} tokens, and the model reads "
                f"{config.max_length:,}, so {needed:,} more do not fit. {fix}"
                + (", or lower `max_new_tokens`." if room > 0 else ".")
            )
        usual = max(USUAL_NEW_TOKENS, search.min_new_tokens)
        if config.max_total_tokens is not None:
            usual = max(1, config.max_total_tokens - len(self.prompt_ids))
        self.limit = min(search.max_new_tokens or usual, room)

    @classmethod
    def after_text(cls, model: LanguageEngine, text: str, search: Search) -> "_Writing":
        (ids,) = model.tokenizer.encode([text])
        ids = ids or [model.config.start_id]
        return cls(model, text, ids, ids[-4:], search)

    @classmethod
    def answer(
        cls, model: LanguageEngine, messages: Any, variables: Any, search: Search
    ) -> "_Writing":
        ids = chat.chat_ids(model.tokenizer, messages, variables)
        return cls(model, chat.as_messages(messages)[-1]["content"], ids, [], search)

    @property
    def is_cut(self) -> bool:
        return len(self.ids) >= self.limit and not self.reader.has_stopped(self.ids)


def _steps(
    model: LanguageEngine,
    batch: Sequence[_Writing],
    seeds: Sequence[int],
    search: Search,
    cache: Any,
    at_once: int,
) -> Iterator[None]:
    """Adds to each one's tokens, a step at a time. Beam search knows them only at its end."""
    prompts = [Prompt(x.prompt_ids, x.limit, seed) for x, seed in zip(batch, seeds, strict=True)]
    if search.beam_size > 1:
        for writing, (best, *_) in zip(batch, model._search(prompts, search), strict=True):
            writing.ids = best.ids
        return

    def has_stopped(row: int, ids: list[int]) -> bool:
        return bool(search.stop) and batch[row].reader.has_stopped(ids)

    for tokens in model._stream(prompts, search, has_stopped, cache, at_once):
        for writing, token in zip(batch, tokens, strict=True):
            writing.ids += [] if token is None else [token]
        yield


def _complete(model: LanguageEngine, writings: list[_Writing], search: Search) -> list[str]:
    seeds = seeds_for([x.prompt_ids for x in writings], search)
    order = sorted(range(len(writings)), key=lambda index: -len(writings[index].prompt_ids))
    for some in chunks(order, search.batch_size):
        batch, at_once = [writings[i] for i in some], 1 if search.stop else _STEPS_AT_ONCE
        for _ in _steps(model, batch, [seeds[i] for i in some], search, None, at_once):
            pass
    report_cut([x.name for x in writings if x.is_cut], search)
    return [x.reader.text(x.ids) for x in writings]


def _pieces(
    model: LanguageEngine, writing: _Writing, search: Search, cache: Any = None
) -> Iterator[str]:
    sent = 0
    for _ in _steps(model, [writing], seeds_for([writing.prompt_ids], search), search, cache, 1):
        if piece := writing.reader.settled(writing.ids)[sent:]:
            sent += len(piece)
            yield piece
    if rest := writing.reader.text(writing.ids)[sent:]:
        yield rest
    report_cut([writing.name] * writing.is_cut, search)
