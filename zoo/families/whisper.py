"""Whisper (Radford et al. 2022), and Distil-Whisper."""

from collections.abc import Iterator, Mapping
from typing import Any

from zoo.checkpoints import table
from zoo.checkpoints.repository import Repository
from zoo.checkpoints.settings import Files, Settings, given, read_files, require
from zoo.checkpoints.table import Row
from zoo.checkpoints.tensors import Tensors
from zoo.configs.transcriber import TranscriberConfig
from zoo.errors import InputError
from zoo.families.gpt2 import GPT2Tokenizer
from zoo.families.shapes.family import CONFIG
from zoo.families.shapes.generation import GENERATION, Generating, generation_settings, total_length
from zoo.families.shapes.translator import BART_NAMES, bart_block
from zoo.processors.audio import RATE
from zoo.processors.languages import language_code
from zoo.processors.spectrograms import HOP, WIDTH

_PROCESSOR = "preprocessor_config.json"
# Whisper's own settings that we lack, each with the value at which it does nothing.
_UNSUPPORTED = {
    **dict.fromkeys(("compression_ratio_threshold", "logprob_threshold", "no_speech_threshold")),
    **dict.fromkeys(("condition_on_prev_tokens", "force_unique_generate_call"), False),
}


class WhisperTokenizer(GPT2Tokenizer):
    names = ("WhisperTokenizer",)


class Whisper(Generating[TranscriberConfig]):
    name = "whisper"
    published = ("openai/whisper-tiny",)
    config_class = TranscriberConfig
    architectures = {"WhisperForConditionalGeneration": "transcribe", "WhisperModel": "transcribe"}
    prefix = "model."
    tokenizer = WhisperTokenizer()
    names = {
        **{x: BART_NAMES[x] for x in BART_NAMES if x in TranscriberConfig.__dataclass_fields__},
        "max_length": "max_target_positions",
        "audio_length": "max_source_positions",
        "mel_bins": "num_mel_bins",
    }
    defaults = {"start_id": 50_257, "end_id": 50_256}
    parts = {"first_id": None, "forces_end": False}
    required = {"scale_embedding": False, "tie_word_embeddings": True}

    def backbone(self, config: TranscriberConfig) -> Iterator[Row]:
        for index in range(2):
            theirs, ours = f"encoder.conv{index + 1}", f"backbone.convolutions.{index}"
            yield Row(
                f"{theirs}.weight", f"{ours}.kernel", axes=(2, 1, 0), shape=(3, -1, config.dim)
            )
            yield Row(f"{theirs}.bias", f"{ours}.bias")
        yield Row("encoder.embed_positions.weight", "backbone.positions.table")
        yield Row("decoder.embed_positions.weight", "embedding.positions.table")
        yield Row("decoder.embed_tokens.weight", "embedding.table")
        for side, stack, count in (
            ("encoder", "backbone.encoder", config.encoder_layers),
            ("decoder", "decoder", config.decoder_layers),
        ):
            block = (row for row in bart_block(side) if not row.names[0].endswith("k_proj.bias"))
            yield from table.blocks(f"{side}.layers", stack, count, block)
            yield from table.layer_norm(f"{side}.layer_norm", f"{stack}.final_norm")

    def head(self, config: TranscriberConfig) -> Iterator[Row]:
        yield from ()

    def tidy(self, tensors: Tensors, config: TranscriberConfig, files: Files) -> TranscriberConfig:
        table.drop_copies(tensors, {"proj_out.weight": "decoder.embed_tokens.weight"})
        return config

    def read_files(self, repository: Repository, task: str | None) -> Files:
        files = super().read_files(repository, task)
        files |= read_files(repository, _PROCESSOR, "normalizer.json")
        if nested := repository.json("processor_config.json", {}).get("feature_extractor"):
            files[_PROCESSOR] = nested
        return files

    def configure(self, fields: Settings, files: Files) -> TranscriberConfig:
        config = TranscriberConfig(**fields | self.generation(files), learning_rate=None)
        require(_PROCESSOR, files.get(_PROCESSOR, {}), **_processor(config))
        return config

    def update(self, files: Files, config: TranscriberConfig) -> None:
        files.setdefault(_PROCESSOR, _processor(config))
        super().update(files, config)

    def unsupported(self, settings: Settings) -> Mapping[str, Any]:
        read = ("begin_suppress_tokens", "forced_decoder_ids")
        others = {x: y for x, y in super().unsupported(settings).items() if x not in read}
        unread = {"forced_bos_token_id": None, "forced_eos_token_id": None, "min_length": 0}
        return {**others, **unread, **_UNSUPPORTED}

    def check(self, files: Files, changes: Settings) -> Settings:
        own = changes.keys() & _UNSUPPORTED.keys()
        files[GENERATION if GENERATION in files else CONFIG] |= {x: changes[x] for x in own}
        return super().check(files, {name: changes[name] for name in changes.keys() - own})

    def generation(self, files: Files) -> Settings:
        settings = generation_settings(files)
        ids = {**given(files[CONFIG]), **settings}
        named = settings if settings.get("is_multilingual", True) else {}
        languages = {language_code(x): y for x, y in named.get("lang_to_id", {}).items()}
        tasks, no_timestamps = named.get("task_to_id", {}), settings.get("no_timestamps_token_id")
        language, task = named.get("language"), named.get("task")
        if language is None and task is None and no_timestamps is not None:
            forced = {token for _, token in ids.get("forced_decoder_ids", [])}
            if forced - {None, no_timestamps, *languages.values(), *tasks.values()}:
                raise InputError(
                    "The setting forced_decoder_ids= may only name a language and a task. To "
                    "decode without it, give `forced_decoder_ids=[]` to `zoo.load`."
                )
            language = next((code for code in languages if languages[code] in forced), None)
            task = next((name for name in tasks if tasks[name] in forced), None)
        return {
            **super().generation(files),
            "max_new_tokens": settings.get("max_new_tokens", total_length(settings)),
            "start_id": ids.get("decoder_start_token_id", self.defaults["start_id"]),
            "languages": languages,
            "task_ids": tasks,
            "language": language and language_code(language),
            "translates": task == "translate",
            "no_timestamps_id": no_timestamps,
            "max_first_timestamp": settings.get("max_initial_timestamp_index"),
            "banned_first_ids": settings.get("begin_suppress_tokens", ()),
        }

    def token_settings(self, config: TranscriberConfig) -> Settings:
        task = "translate" if config.translates else "transcribe"
        return {
            "max_new_tokens": None,  # Theirs must leave room for the prompt; `max_length` need not.
            "max_length": config.max_new_tokens or config.max_length,
            "decoder_start_token_id": config.start_id,
            "is_multilingual": bool(config.languages),
            "lang_to_id": {f"<|{code}|>": x for code, x in config.languages.items()} or None,
            "task_to_id": dict(config.task_ids) or None,
            "language": config.language if config.languages else None,
            "task": task if config.task_ids else None,
            "no_timestamps_token_id": config.no_timestamps_id,
            "max_initial_timestamp_index": config.max_first_timestamp,
            "begin_suppress_tokens": config.banned_first_ids or None,
        }


def _processor(config: TranscriberConfig) -> Settings:
    return {
        "feature_extractor_type": "WhisperFeatureExtractor",
        "feature_size": config.mel_bins,
        "chunk_length": config.frames * HOP // RATE,
        **{"sampling_rate": RATE, "n_fft": WIDTH, "hop_length": HOP, "dither": 0.0},
        **{"padding_side": "right", "padding_value": 0.0},
    }
