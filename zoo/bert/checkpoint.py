"""Loading BERT, DistilBERT, RoBERTa and XLM-R, with their own head or a new one."""

from collections.abc import Sequence
from typing import Any

from zoo.bert import names
from zoo.bert.config import BertConfig
from zoo.bert.model import Bert
from zoo.bert.names import FAMILIES
from zoo.checkpoints import table
from zoo.checkpoints.repository import Repository
from zoo.checkpoints.tensors import Tensors, read_tensors
from zoo.checkpoints.tokenizers import read_tokenizer
from zoo.errors import InputError
from zoo.labels import stored_labels, wanted_head

_BACKBONE = ("embeddings.", "encoder.", "transformer.", "pooler.")


def load(
    repository: Repository, task: str | None, labels: Sequence[str] | None, changes: dict[str, Any]
) -> Bert:
    settings = repository.json("config.json")
    stem, prefix = FAMILIES[family := family_of(settings)]
    has_other_head = task is not None and not _serves(settings, stem, task)
    settings = {
        **settings,
        "model_type": family,
        **({"architectures": None} if has_other_head else {}),
    }
    stored = _stored_config(settings, stem)
    tokenizer = read_tokenizer(repository, f"{stem}Tokenizer")
    limits = (tokenizer.settings if tokenizer else {}).get
    limit = limits("model_max_length") or limits("max_len") or stored.max_length
    stored = stored.replace(max_length=int(min(limit, stored.max_length)))
    stored = _with_sentence_settings(stored, repository, is_embedder=task in (None, "embed"))
    _wanted(stored, task, labels, changes)  # A wrong argument shows before the weights are fetched.

    tensors = {name.removeprefix(prefix): read for name, read in read_tensors(repository).items()}
    backbone = {name: tensors[name] for name in tensors if name.startswith(_BACKBONE)}
    # sentence-transformers keeps the config of the model whose head it has taken off.
    if backbone == tensors and (stored.task == "fill" or repository.has("modules.json")):
        stored = stored.replace(task="embed", labels=())
    tensors = backbone if has_other_head else tensors
    stored = _tidy(tensors, stored)
    if stored.task == "fill":
        table.require_settings(settings, tie_word_embeddings=True)
    table.check_names(names.rows(stored), tensors)
    return _build(stored, tensors, tokenizer, _wanted(stored, task, labels, changes))


def family_of(settings: dict[str, Any]) -> Any:
    """The first checkpoints have no model_type."""
    if "model_type" in settings:
        return settings["model_type"]
    architecture = (settings.get("architectures") or [""])[0]
    named = (family for family, (stem, _) in FAMILIES.items() if architecture.startswith(stem))
    return next(
        named, "bert" if not architecture and settings.get("type_vocab_size") == 2 else None
    )


def _serves(settings: dict[str, Any], stem: str, task: str) -> bool:
    """Whether the checkpoint's head may be of use for the task."""
    architecture = (settings.get("architectures") or [None])[0]
    own = (None, f"{stem}Model", stem + names.HEADS.get(task, ""))
    return architecture in own or (task, architecture) == ("fill", "BertForPreTraining")


def rebuild(
    model: Bert, task: str | None, labels: Sequence[str] | None, changes: dict[str, Any]
) -> Bert:
    """A model with the weights of another, and a new head or other settings."""
    stored = model.config
    tensors = table.extract(model, names.rows(stored))
    wanted = _wanted(stored, task, labels, changes)
    return _build(stored, tensors, model._tokenizer, wanted, dtype=model.dtype_policy)


def _build(
    stored: BertConfig, tensors: Tensors, tokenizer: Any, wanted: BertConfig, **kwargs: Any
) -> Bert:
    table.require_unchanged(stored, wanted, "num_layers", "num_heads", "num_segments", "family")
    model = Bert(wanted, tokenizer, **kwargs)
    keeps_head = (stored.task, stored.labels) == (wanted.task, wanted.labels)
    new = [] if keeps_head or model.head is None else list(model.head.weights)
    if wanted.uses_pooler and not stored.pooler:
        new += model.backbone.pooler.weights
    need = {row.ours for row in names.rows(wanted)}
    rows = [row for row in names.rows(stored) if row.ours in need]
    table.assign(model, [r for r in rows if keeps_head or r.ours.startswith("back")], tensors, new)
    return model


def _wanted(
    stored: BertConfig, task: str | None, labels: Sequence[str] | None, changes: dict[str, Any]
) -> BertConfig:
    task, labels = wanted_head(stored, task, labels)
    is_one_score = (task, stored.task, len(stored.labels), labels) == ("regress", "classify", 1, ())
    if is_one_score or (task, labels) == (stored.task, stored.labels):
        return stored.replace(**changes)
    head = {
        "task": task,
        "labels": labels,
        "pooler": task in ("classify", "regress", "choose"),
        "multi_label": False,
        "next_sentence": False,
        "new_head": True,
    }
    if stored.task == "fill":  # Fine-tuning has another recipe than pretraining.
        head |= {"optimizer": "adam", "learning_rate": BertConfig.learning_rate}
    return stored.replace(**{**head, **changes})


def _stored_config(settings: dict[str, Any], stem: str) -> BertConfig:
    table.require_settings(
        settings,
        position_embedding_type="absolute",
        is_decoder=False,
        add_cross_attention=False,
    )
    family = settings["model_type"]
    tasks = {stem + suffix: task for task, suffix in reversed(names.HEADS.items())}
    architecture = (settings.get("architectures") or [f"{stem}Model"])[0]
    task = {**tasks, "BertForPreTraining": "fill"}.get(architecture)
    if task is None:
        raise InputError(
            f"{architecture} is not supported; these are: {', '.join(sorted(tasks))}. To leave its "
            'head out, give a `task`, such as "embed".'
        )

    values: dict[str, Any] = {"family": family, "pad_id": int(family.endswith("roberta"))}
    if family == "distilbert":
        values |= {"num_segments": 0, "num_layers": 6}
    theirs = names.settings(family).items()
    values |= {ours: settings[name] for ours, name in theirs if settings.get(name) is not None}
    dropout_name = names.head_dropout(family, task)
    dropout = settings.get(dropout_name) if dropout_name else 0.0
    values["head_dropout"] = values.get("dropout", 0.1) if dropout is None else dropout

    if task in ("classify", "tag"):
        values |= stored_labels(settings)
    if task == "classify" and settings.get("problem_type") == "regression":
        if len(values.pop("labels")) > 1:
            raise InputError("A regression head with several outputs is not supported.")
        task = "regress"
    config = BertConfig(**{**values, "task": task, "max_length": 6})
    return config.replace(max_length=config.num_positions - config.first_position)


def _tidy(tensors: Tensors, config: BertConfig) -> BertConfig:
    """Removes what is stored twice or is no weight, and finds which optional parts there are."""
    for counter in ("embeddings.position_ids", "embeddings.token_type_ids"):
        tensors.pop(counter, None)
    project, _, bias, output = names.word_head(config.family)
    copies = {f"{output}.weight": "embeddings.word_embeddings.weight", f"{output}.bias": bias}
    table.drop_copies(tensors, {copy: name for copy, name in copies.items() if copy != name})
    if config.task == "embed" and f"{project}.weight" in tensors:
        config = config.replace(task="fill")

    has_pooler = "pooler.dense.weight" in tensors
    if config.task in ("tag", "answer") or "classifier.dense.weight" in tensors:
        # Older releases of `transformers` stored a pooler that these heads never read.
        tensors.pop("pooler.dense.weight", None)
        tensors.pop("pooler.dense.bias", None)
        has_pooler = False
    next_sentence = config.task == "fill" and "cls.seq_relationship.weight" in tensors
    pooler = has_pooler or next_sentence or config.uses_pooler
    return config.replace(pooler=pooler, next_sentence=next_sentence)


def _with_sentence_settings(
    config: BertConfig, repository: Repository, is_embedder: bool
) -> BertConfig:
    """Applies what sentence-transformers puts around an encoder."""
    changes: dict[str, Any] = {}
    for module in repository.json("modules.json", []):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            changes["pooling"] = _pooling(repository.json(f"{module['path']}/config.json"))
        elif kind == "Normalize":
            changes["normalize"] = True
        elif kind != "Transformer" and is_embedder:
            raise InputError(f"The sentence-transformers module {kind} is not supported.")
    if not changes:
        return config
    shared = repository.json("config_sentence_transformers.json", {})
    table.require_settings(shared, default_prompt_name=None)
    reading = repository.json("sentence_bert_config.json", {})
    usable = config.num_positions - config.first_position
    length = min(reading.get("max_seq_length") or config.max_length, usable)
    return config.replace(
        **changes, strip=True, max_length=length, lowercase=bool(reading.get("do_lower_case"))
    )


def _pooling(settings: dict[str, Any]) -> str:
    by_flag = {flag: mode for mode, flag in names.POOLING_MODES.items()}
    flags = [key for key, is_on in settings.items() if key.startswith("pooling_mode_") and is_on]
    modes = settings.get("pooling_mode") or flags
    modes = [modes] if isinstance(modes, str) else modes
    modes = [by_flag.get(mode, mode).removesuffix("_tokens") for mode in modes]
    if len(modes) != 1 or modes[0] not in names.POOLING_MODES:
        raise InputError(f"The pooling {modes} is not among {', '.join(names.POOLING_MODES)}.")
    return str(modes[0])
