"""A checkpoint's tokenizer, put together from its files by the rules that `transformers` has."""

import base64
import json
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as splitters

from zoo.checkpoints.repository import Repository
from zoo.data.subwords import BERT_TOKENS, Subwords, wordpiece
from zoo.errors import InputError, first_line, report

_ROBERTA_TOKENS = {
    "cls_token": "<s>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "unk_token": "<unk>",
    "mask_token": "<mask>",
}
_T5_TOKENS = {"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
# Each class's plain vocabulary file, and its special tokens.
_CLASSES = {
    "BertTokenizer": ("vocab.txt", BERT_TOKENS),
    "DistilBertTokenizer": ("vocab.txt", BERT_TOKENS),
    "RobertaTokenizer": ("vocab.json", _ROBERTA_TOKENS),
    "XLMRobertaTokenizer": ("sentencepiece.bpe.model", _ROBERTA_TOKENS),
    "T5Tokenizer": ("spiece.model", _T5_TOKENS),
}


def read_tokenizer(repository: Repository, default_class: str) -> Subwords | None:
    """None if the checkpoint has no tokenizer files; it then still runs on token ids."""
    settings = repository.json("tokenizer_config.json", {})
    settings = {**repository.json("special_tokens_map.json", {}), **settings}
    named = settings.get("tokenizer_class") or repository.json("config.json").get("tokenizer_class")
    kind = (named or default_class).removesuffix("Fast")
    vocabulary, special = _CLASSES.get(kind, ("tokenizer.json", {}))
    if not repository.has("tokenizer.json") and not repository.has(vocabulary):
        if named is None:
            return None
        problem = f"has neither tokenizer.json nor {vocabulary}" if special else "is not supported"
        raise InputError(f"The tokenizer of {repository.name}, {named}, {problem}.")
    listed = _listed_tokens(settings, special)
    for name in (*special, "mask_token"):
        token = settings.get(name) or special.get(name)
        settings[name] = token["content"] if isinstance(token, dict) else token
    settings["tokenizer_class"] = kind if special else "PreTrainedTokenizerFast"
    try:
        tokenizer = _assemble(repository, kind, settings)
        _add_tokens(tokenizer, repository, settings, listed)
    except InputError:
        raise
    except Exception as error:  # `tokenizers` raises the base class.
        raise InputError(
            f"The tokenizer of {repository.name} is damaged or cut off: {first_line(error)}"
        ) from error
    kept = (name for name in settings if not name.endswith(("_file", "_path", "_map", "_decoder")))
    return Subwords(tokenizer, {name: settings[name] for name in kept})


def _assemble(repository: Repository, kind: str, settings: dict[str, Any]) -> Tokenizer:
    """The class and its settings overrule the rules in tokenizer.json, but not its vocabulary."""
    stored: Any = None
    if repository.has("tokenizer.json"):
        stored = Tokenizer.from_file(str(repository.path("tokenizer.json")))
    if kind in ("BertTokenizer", "DistilBertTokenizer"):
        if stored is None:
            lines = repository.path("vocab.txt").read_bytes().decode().removesuffix("\n")
            pieces = {piece.rstrip(): index for index, piece in enumerate(lines.split("\n"))}
            stored = Tokenizer(models.WordPiece(pieces, unk_token=settings["unk_token"]))
            count = len({*pieces.values(), *added_tokens(repository, settings)})
            size = repository.json("config.json").get("vocab_size", count)
            _require_whole(repository, "vocab.txt", count, size)
        return wordpiece(stored, settings) if isinstance(stored.model, models.WordPiece) else stored
    if kind == "RobertaTokenizer":
        return _byte_pairs(stored, repository, settings)
    if kind in ("XLMRobertaTokenizer", "T5Tokenizer"):
        return _unigram(stored or _from_sentencepiece(repository, kind, settings), kind, settings)
    return stored


def _byte_pairs(stored: Any, repository: Repository, settings: dict[str, Any]) -> Tokenizer:
    files = (str(repository.path(file)) for file in ("vocab.json", "merges.txt"))
    tokenizer: Any = stored or Tokenizer(models.BPE.from_file(*files))
    if stored is None:
        merges = repository.path("merges.txt").read_bytes().count(b"\n")
        _require_whole(repository, "merges.txt", merges, tokenizer.get_vocab_size() - 256)
    space = bool(settings.get("add_prefix_space"))
    tokenizer.pre_tokenizer = splitters.ByteLevel(add_prefix_space=space)
    tokenizer.decoder = decoders.ByteLevel()
    sep, cls = (
        (settings[n], tokenizer.token_to_id(settings[n])) for n in ("sep_token", "cls_token")
    )
    tokenizer.post_processor = processors.RobertaProcessing(sep, cls, True, space)
    return tokenizer


def _unigram(tokenizer: Tokenizer, kind: str, settings: dict[str, Any]) -> Tokenizer:
    steps = json.loads(tokenizer.normalizer.__getstate__()) if tokenizer.normalizer else {}
    maps = [step.get("precompiled_charsmap") for step in steps.get("normalizers", [steps])]
    table = next(filter(None, maps), None)
    tokenizer.normalizer = normalizers.Precompiled(base64.b64decode(table)) if table else None
    is_t5 = kind == "T5Tokenizer"
    scheme = "always" if is_t5 or settings.get("add_prefix_space", True) else "never"
    tokenizer.pre_tokenizer = splitters.Sequence(
        [splitters.WhitespaceSplit(), splitters.Metaspace(prepend_scheme=scheme)]
    )
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    if is_t5:
        start, end, between = [], [settings["eos_token"]], []
    else:
        start, end, between = [settings["cls_token"]], *[[settings["sep_token"]]] * 2
    tokenizer.post_processor = processors.TemplateProcessing(
        single=[*start, "$A", *end],
        pair=[*start, "$A", *end, *between, "$B", *end],
        special_tokens=[(token, tokenizer.token_to_id(token)) for token in start + end],
    )
    return tokenizer


def _from_sentencepiece(repository: Repository, kind: str, settings: dict[str, Any]) -> Tokenizer:
    from sentencepiece import sentencepiece_model_pb2

    proto: Any = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    proto.ParseFromString(repository.path(_CLASSES[kind][0]).read_bytes())
    pieces = [(piece.piece, piece.score) for piece in proto.pieces]
    if kind == "T5Tokenizer":
        extra = reversed(range(settings.get("extra_ids", 100)))
        pieces += [(f"<extra_id_{index}>", 0.0) for index in extra]
    else:  # fairseq put its own special tokens first.
        first = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
        pieces = [*first, *pieces[3:], ("<mask>", 0.0)]
    names = [piece for piece, _ in pieces]
    tokenizer = Tokenizer(models.Unigram(pieces, names.index(settings["unk_token"])))
    if table := proto.normalizer_spec.precompiled_charsmap:
        tokenizer.normalizer = normalizers.Precompiled(table)
    tokenizer.add_special_tokens([name for name in names if name.startswith("<extra_id_")])
    return tokenizer


def _listed_tokens(settings: dict[str, Any], special: dict[str, str]) -> list[Any]:
    """The special tokens, each a string or a dict with its rules for spaces."""
    more = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named = (settings.get(name) or special[name] for name in special)
    return [*named, *(more.values() if isinstance(more, dict) else more)]


def added_tokens(repository: Repository, settings: dict[str, Any]) -> dict[int, dict[str, Any]]:
    """The tokens that have been given an id outside the vocabulary file."""
    plain = repository.json("added_tokens.json", {}) or {}
    described = settings.get("added_tokens_decoder", {})
    added = {index: {"content": content} for content, index in plain.items()}
    return added | {int(index): token for index, token in described.items()}


def _add_tokens(
    tokenizer: Tokenizer, repository: Repository, settings: dict[str, Any], listed: list[Any]
) -> None:
    """Tokens that are matched in the text before it is split, such as [MASK]."""
    known = tokenizer.get_added_tokens_decoder()
    for index, token in sorted(added_tokens(repository, settings).items()):
        if index not in known:
            tokenizer.add_tokens([_added_token(token)])
        if tokenizer.token_to_id(token["content"]) != index:
            raise InputError(f"The added token {token['content']!r} cannot have its id {index}.")
    contents = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    tokens = map(_added_token, listed)
    tokenizer.add_special_tokens([token for token in tokens if token.content not in contents])


def _added_token(token: Any) -> AddedToken:
    if isinstance(token, str):
        return AddedToken(token, special=True)
    return AddedToken(**{name: token[name] for name in token if name != "__type"})


def _require_whole(repository: Repository, file: str, found: int, expected: int) -> None:
    """A plain list shows no sign of being cut off, except that it is short."""
    if expected - found > max(1000, expected // 10):
        raise InputError(
            f"{file} of {repository.name} is cut off: {found:,} of {expected:,} lines."
        )
    is_rounded_up = expected % 8 == 0 and expected - found < 128
    if expected - found > 16 and not is_rounded_up:
        report(f"{file} of {repository.name} has {found:,} of {expected:,} lines. Is it cut off?")
