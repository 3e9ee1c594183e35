"""Speech to text, window by window (Radford et al. 2022, sections 2.3 and 4.5)."""

import dataclasses
import itertools
import random
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from zoo.configs.generation import Options, Search
from zoo.configs.transcriber import TranscriberConfig
from zoo.errors import InputError, report
from zoo.processors.audio import RATE, is_one, name_of, read_audio
from zoo.processors.languages import language_code
from zoo.processors.spectrograms import HOP, log_mel
from zoo.tasks.engines import Engine, Hypothesis, Prompt

_RETRY_TEMPERATURES = (0.4, 0.7, 1.0)


@dataclasses.dataclass(frozen=True)
class Segment:
    """A stretch of speech: its `text`, and its `start` and `end` in seconds of the recording.

    >>> for segment in model.transcribe("talk.flac").segments:  # doctest: +SKIP
    ...     print(segment.start, segment.end, segment.text)
    """

    start: float
    end: float
    text: str


@dataclasses.dataclass(frozen=True)
class Transcript:
    """What was said in a recording.

    Args:
        text: All of it.
        language: A code such as "en"; None if there was no speech to tell by.
        segments: Each `Segment`, with its times.

    >>> model.transcribe("talk.flac").text  # doctest: +SKIP
    """

    text: str
    language: str | None
    segments: list[Segment]


class Recording:
    """A recording's features, and what has been written of it. Places count frames."""

    def __init__(self, config: TranscriberConfig, audio: Any, rate: int | None, index: int) -> None:
        self.name, self._size = name_of(audio, index), config.frames
        samples = read_audio(audio, rate, self.name)
        self.features = log_mel(samples, config.mel_bins, config.frames)
        self.place, self.frames = 0, len(samples) // HOP
        self.language: str | None = None
        self.spans: list[tuple[int, int, list[int]]] = []

    def window(self) -> np.ndarray:
        frames = self.features[self.place : self.place + self._size]
        return np.pad(frames, ((0, self._size - len(frames)), (0, 0)))

    def skip(self) -> None:
        """Past a silent window. Its last tenth is heard again, as speech may have begun there."""
        goes_on = self.place + self._size < self.frames
        self.place += self._size - goes_on * (self._size // 10)

    def write(self, ids: list[int], zero: int) -> None:
        """Takes a window's tokens, in which those from `zero` up are times, and moves on.

        Two times in a row end a segment and start the next. If the window ends within that one,
        the next window starts with it.
        """
        is_time, step = [x >= zero for x in ids], self._size
        ends = [i for i in range(1, len(ids)) if is_time[i - 1] and is_time[i]]
        if not ends or is_time[-2:] == [False, True]:
            ends.append(len(ids))
        else:
            step = 2 * (ids[ends[-1] - 1] - zero)
        for start, end in itertools.pairwise([0, *ends]):
            times = [2 * (x - zero) for x in ids[start:end] if x >= zero] or [0]
            first, last = times[0], times[-1] if len(times) > 1 else self._size
            text = [x for x in ids[start:end] if x < zero]
            self.spans.append((self.place + first, self.place + last, text))
        self.place += step

    def transcript(self, tokenizer: Any) -> Transcript:
        def seconds(frame: int) -> float:
            return min(frame, self.frames) * HOP / RATE

        segments = [
            Segment(seconds(start), seconds(end), text)
            for start, end, ids in self.spans
            if (text := tokenizer.verbatim(ids).strip())
        ]
        whole = tokenizer.verbatim([x for *_, ids in self.spans for x in ids])
        return Transcript(whole.strip(), self.language, segments)


class Job(NamedTuple):
    """One call's settings."""

    search: Search
    language: str | None
    task: str
    timestamps: bool
    skip_silence: bool
    retries: bool


class Transcribing(Engine):
    config: TranscriberConfig

    @property
    def tasks(self) -> tuple[str, ...]:
        return ("transcribe",)

    def _contexts(self, windows: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The encoder's output for each window."""
        raise NotImplementedError

    def _language(self, context: np.ndarray) -> str:
        """The code of the likeliest."""
        raise NotImplementedError

    def _no_speech(self, context: np.ndarray) -> float:
        """Its probability."""
        raise NotImplementedError

    def _search(
        self, contexts: Sequence[np.ndarray], prompts: Sequence[Prompt], search: Search
    ) -> Sequence[Hypothesis]:
        raise NotImplementedError

    def transcribe(
        self,
        audio: Any,
        *,
        sample_rate: int | None = None,
        language: str | None = None,
        task: str | None = None,
        timestamps: bool = True,
        skip_silence: bool = True,
        batch_size: int = 8,
        **options: Unpack[Options],
    ) -> Any:
        """The `Transcript` of a recording of any length and rate. A list gives a list.

        Args:
            audio: A path, bytes or a file, in a format that `soundfile` reads. Or (samples,) or
                stereo floats or integers: alone, paired with their rate, or in a dict with the
                keys "array" and "sampling_rate".
            sample_rate: That of an array which comes alone.
            language: A code or an English name. By default the first speech decides.
            task: "translate" writes English.
            timestamps: The text is that of `return_timestamps=True` in `transformers`. With False
                it is that of a plain `generate`, and each window of 30 s is one segment. Longer
                audio is then cut at fixed times, perhaps within a word.
            skip_silence: Leave out what the model writes for a window that it takes for silence.
            batch_size: The recordings that are in memory, and are decoded, at once.
            **options: The fields of `zoo.Generation` but `stop`, for each window; and a `seed`.
                Without a `temperature`, a window that repeats itself endlessly is drawn again.

        >>> zoo.load("openai/whisper-tiny").transcribe("talk.flac").segments  # doctest: +SKIP
        [Segment(start=0.0, end=2.0, text='We are sure that one war is enough.')]
        """
        search = Search.of(self.config, "transcribe", options, batch_size=batch_size)
        retries = options.get("temperature") is None and search.max_length is None
        language, task = _language_and_task(self.config, language, task)
        if timestamps not in (True, False):
            raise InputError("`timestamps` is True or False. Segments have times; words have none.")
        if search.stop:
            raise InputError("`stop` does not apply to speech. Leave it out.")
        job = Job(search, language, task, timestamps, skip_silence, retries)
        each = enumerate([audio] if is_one(audio) else audio)
        found = dict(_transcripts(self, each, sample_rate, job))
        return found[0] if is_one(audio) else [found[index] for index in range(len(found))]

    def _first_tokens(self, recording: Recording) -> list[int]:
        """The prompt and the output for the first window, without times."""
        search = Search.of(self.config, "transcribe", {})
        prompt, found = self._first_window(recording, search, timestamps=False)
        return [*prompt.ids, *found.ids, *[self.config.end_id] * found.ended]

    def _first_window(
        self, recording: Recording, search: Search, timestamps: bool
    ) -> tuple[Prompt, Hypothesis]:
        config, contexts = self.config, self._contexts([recording.window()])
        language, task = _language_and_task(config, None, None)
        job = Job(search, language, task, timestamps, False, False)
        prompt = _prompt(config, language or self._language(*contexts), 0, job)
        return prompt, self._search(contexts, [prompt], search)[0]


def _language_and_task(
    config: TranscriberConfig, language: str | None, task: str | None
) -> tuple[str | None, str]:
    language = language or config.language or (None if config.languages else "en")
    codes, tasks = sorted(config.languages or ["en"]), [*config.task_ids] or ["transcribe"]
    if language is not None and language_code(language) not in codes:
        raise InputError(f"This model has no `language` {language!r}. It has {', '.join(codes)}.")
    task = task or ("translate" if config.translates else "transcribe")
    if task not in tasks:
        raise InputError(f"This model's `task` is {' or '.join(tasks)}, not {task!r}.")
    return language and language_code(language), task


def _transcripts(
    model: Transcribing, waiting: Iterator[tuple[int, Any]], rate: int | None, job: Job
) -> Iterator[tuple[int, Transcript]]:
    """A recording that has ended gives its place in the batch to the next."""
    batch: dict[int, Recording] = {}
    while True:
        for index, audio in itertools.islice(waiting, job.search.batch_size - len(batch)):
            batch[index] = Recording(model.config, audio, rate, index)
            batch[index].language = job.language
        if not batch:
            return
        if ended := [index for index, x in batch.items() if x.place >= x.frames]:
            yield from ((index, batch.pop(index).transcript(model.tokenizer)) for index in ended)
        else:
            _advance(model, [*batch.values()], job)


def _advance(model: Transcribing, batch: list[Recording], job: Job) -> None:
    """By one window each."""
    config, contexts = model.config, model._contexts([x.window() for x in batch])
    languages = [x.language or model._language(y) for x, y in zip(batch, contexts, strict=True)]
    prompts = [_prompt(config, y, x.place, job) for x, y in zip(batch, languages, strict=True)]
    outputs, zero = model._search(contexts, prompts, job.search), config.first_timestamp_id
    for recording, context, language, prompt, found in zip(
        batch, contexts, languages, prompts, outputs, strict=True
    ):
        search = job.search
        if not found.ended and job.retries:
            found, search = _out_of_loop(model, context, prompt, found, search)
        if job.skip_silence and _is_silence(model, context, found, search):
            recording.skip()
            continue
        where = f"in the window from {recording.place * HOP / RATE:.0f} s"
        if not found.ended and job.search.max_length is None:
            report(
                f"{recording.name} reached the most tokens allowed {where}. Its text there may be "
                "cut, or invented."
            )
        elif found.ended and _loops(model, found):  # The speaker may have, so it stays.
            report(f"The text of {recording.name} repeats itself {where}. It may be invented.")
        recording.language = language
        recording.write([x for x in found.ids if job.timestamps or x < zero], zero)


def _prompt(config: TranscriberConfig, language: str, place: int, job: Job) -> Prompt:
    marks = config.languages.get(language), config.task_ids.get(job.task)
    last = None if job.timestamps else config.no_timestamps_id
    ids = [x for x in (config.start_id, *marks, last) if x is not None]
    room, search = config.max_length - len(ids), job.search
    if (search.max_length or 0) > room:
        raise InputError(f"`max_new_tokens` is for each window, which has room for {room}.")
    seed = random.getrandbits(32) if search.temperature and search.seed is None else search.seed
    return Prompt(ids, min(room, search.max_new_tokens or room), (place << 64) + (seed or 0))


def _is_silence(
    model: Transcribing, context: np.ndarray, found: Hypothesis, search: Search
) -> bool:
    """The paper's test for a text of low probability, and a stricter one for a few words.

    In pure silence Whisper writes "you" or "Thank you.", and is too sure of it for the first.
    """
    length = len(found.ids) + 1
    total = found.score * length**search.length_penalty if search.beam_size > 1 else found.score
    if total / length >= -1 and length > 8:
        return False
    return model._no_speech(context) > (0.6 if total / length < -1 else 0.8)


def _out_of_loop(
    model: Transcribing, context: np.ndarray, prompt: Prompt, found: Hypothesis, search: Search
) -> tuple[Hypothesis, Search]:
    """If `found` is a loop, the first of some draws that ends."""
    for temperature in _RETRY_TEMPERATURES * _loops(model, found):
        drawing = dataclasses.replace(search, temperature=temperature, beam_size=1)
        if (drawn := model._search([context], [prompt], drawing)[0]).ended:
            return drawn, drawing
    return found, search


def _loops(model: Transcribing, found: Hypothesis) -> bool:
    """Whether its text compresses as well as a loop does."""
    ids = [x for x in found.ids if x < model.config.first_timestamp_id]
    text = model.tokenizer.verbatim(ids).encode()
    return len(text) > 2.4 * len(zlib.compress(text))
