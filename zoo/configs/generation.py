"""How text is generated: a model's defaults, and the options of one call."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypedDict

from zoo.configs.base import Config, Count, Number, check_fields
from zoo.errors import InputError

USUAL_NEW_TOKENS = 256
_NO_DRAWS = "Beam search does not draw. Give `beam_size=1` or `temperature=0`."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Generation:
    """The options of `generate`, `stream`, `chat` and `summarize`. A config has their defaults.

    Attributes:
        max_new_tokens: The most tokens to write; 256 unless the checkpoint has a limit.
        min_new_tokens: The text cannot end before it has this many.
        temperature: 0 is greedy or beam search. Above 0, tokens are drawn, and the logits are
            divided by it. A call with `top_k` or `top_p` alone draws too.
        top_k: Draw among this many of the likeliest tokens; 0 is all.
        top_p: And among the fewest of those whose probabilities add up to this.
        repetition_penalty: Above 1, makes the tokens that are already there less likely.
        no_repeat_ngram_size: A sequence of this many tokens never repeats; 0 allows all.
        stop: The text ends before the first of these strings.
        beam_size: Above 1, beam search.
        length_penalty: Higher favours longer texts in beam search.
        early_stopping: Beam search ends as soon as `beam_size` texts have.

    >>> model.generate("Once upon a", temperature=0.8, top_p=0.9, stop=".")  # doctest: +SKIP
    """

    max_new_tokens: int | None = None
    min_new_tokens: Count = 0
    temperature: Number = 0.0
    top_k: Count = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: Count = 0
    stop: tuple[str, ...] = ()
    beam_size: int = 1
    length_penalty: Number = 1.0
    early_stopping: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.stop, str):
            object.__setattr__(self, "stop", [self.stop])
        check_fields(self)
        if self.temperature < 0 or self.top_p > 1:
            raise InputError("`temperature` must be 0 or more, and `top_p` at most 1.")
        if not all(self.stop):
            raise InputError("A `stop` string must not be empty.")


OPTIONS = tuple(field.name for field in dataclasses.fields(Generation))


class Options(TypedDict, total=False):
    """The fields of `Generation`, and a `seed` that makes the draws repeatable."""

    max_new_tokens: int | None
    min_new_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    stop: str | Sequence[str] | None
    beam_size: int | None
    length_penalty: float | None
    early_stopping: bool | None
    seed: int | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeneratingConfig(Config, Generation):
    """The settings of a model that writes text.

    Attributes:
        start_id, end_id: The tokens that start and end a text.
        other_end_ids: These end it too.
        banned_ids: The tokens that are never generated.
        first_id: The token that always comes first.
        forces_end: The last token that the limit allows is the end token.
        by_task: For "generate" and "summarize", the options that differ from the config's own.
    """

    start_id: Count = 0
    end_id: Count = 0
    other_end_ids: tuple[int, ...] = ()
    banned_ids: tuple[int, ...] = ()
    first_id: Count | None = None
    forces_end: bool = False
    by_task: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        Generation.__post_init__(self)
        Config.__post_init__(self)
        object.__setattr__(self, "by_task", {task: dict(x) for task, x in self.by_task.items()})

    def _with_head(self, task: str | None, labels: Any, changes: Mapping[str, Any]) -> Self:
        """An option that the user sets holds for every task."""
        changes = _with_implied(changes, self.temperature)
        if changes.get("temperature") and changes["beam_size"] != 1:
            raise InputError(_NO_DRAWS)
        by_task = {
            task: {name: own[name] for name in own if name not in changes or name == "prefix"}
            for task, own in self.by_task.items()
        }
        return self.replace(**{"by_task": by_task, **changes})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Generation):
    """One call's options, with the defaults filled in.

    Attributes:
        max_length: The `max_new_tokens` that the call itself asked for.
        needs_scores: If not, an engine may save their cost.
    """

    n_best: int = 1
    batch_size: int = 32
    seed: Count | None = None
    max_length: int | None = None
    needs_scores: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_best > self.beam_size:
            raise InputError(f"`n_best={self.n_best}` needs a `beam_size` at least as large.")
        if not abs(self.length_penalty) <= 10:
            raise InputError(f"`length_penalty` must be from -10 to 10: {self.length_penalty}.")
        if self.temperature and self.beam_size > 1:
            raise InputError(_NO_DRAWS)

    @classmethod
    def of(
        cls, config: GeneratingConfig, task: str, options: Mapping[str, Any], **more: Any
    ) -> Self:
        """`options` are the user's, where None is the default. They overrule what would clash."""
        for name in options.keys() - {*OPTIONS, "seed"}:
            raise InputError(
                f"There is no option `{name}`. There are {', '.join(OPTIONS)} and seed."
            )
        given = {name: value for name, value in options.items() if value is not None}
        own = config.by_task.get(task, {})
        chosen = {name: own.get(name, getattr(config, name)) for name in OPTIONS}
        if chosen["temperature"]:  # A translator that draws still has its default beam.
            chosen["beam_size"] = 1
        limit = {"max_length": given.get("max_new_tokens")}
        return cls(**{**chosen, **_with_implied(given, chosen["temperature"]), **limit, **more})

    @property
    def rules(self) -> dict[str, Any]:
        """As `ka.Generator` takes them."""
        names = ("repetition_penalty", "no_repeat_ngram_size")
        return {"min_length": self.min_new_tokens, **{x: getattr(self, x) for x in names}}

    @property
    def sampling(self) -> dict[str, Any]:
        return {"temperature": self.temperature, "top_k": self.top_k or None, "top_p": self.top_p}

    @property
    def beams(self) -> dict[str, Any]:
        names = ("beam_size", "length_penalty", "n_best", "early_stopping")
        return {name: getattr(self, name) for name in names}


def _with_implied(given: Mapping[str, Any], temperature: float) -> dict[str, Any]:
    """Options of sampling switch beam search off, and the reverse. `temperature` is the default."""
    implied: dict[str, Any] = {}
    if given.keys() & {"top_k", "top_p"}:
        implied["temperature"] = temperature or 1.0
    elif "beam_size" in given:
        implied["temperature"] = 0.0
    if given.get("temperature", implied.get("temperature")):
        implied["beam_size"] = 1
    return {**implied, **given}
