"""What each family calls our settings and weights. Loading and export share these tables."""

from collections.abc import Iterator

from zoo.bert.config import BertConfig
from zoo.checkpoints import table
from zoo.checkpoints.table import Row

# model_type: the stem of its class names, and the prefix of the backbone's tensors.
FAMILIES = {
    "bert": ("Bert", "bert."),
    "distilbert": ("DistilBert", "distilbert."),
    "roberta": ("Roberta", "roberta."),
    "xlm-roberta": ("XLMRoberta", "roberta."),
}
HEADS = {
    "embed": "Model",
    "classify": "ForSequenceClassification",
    "regress": "ForSequenceClassification",
    "choose": "ForMultipleChoice",
    "tag": "ForTokenClassification",
    "answer": "ForQuestionAnswering",
    "fill": "ForMaskedLM",
}
POOLING_MODES = {
    "cls": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "max": "pooling_mode_max_tokens",
    "mean_sqrt_len": "pooling_mode_mean_sqrt_len_tokens",
}

_SETTINGS = {
    "vocab_size": "vocab_size",
    "num_positions": "max_position_embeddings",
    "pad_id": "pad_token_id",
}
_BERT_SETTINGS = {
    "num_segments": "type_vocab_size",
    "num_layers": "num_hidden_layers",
    "dim": "hidden_size",
    "num_heads": "num_attention_heads",
    "ffn_dim": "intermediate_size",
    "activation": "hidden_act",
    "epsilon": "layer_norm_eps",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
}
_DISTILBERT_SETTINGS = {
    "num_layers": "n_layers",
    "dim": "dim",
    "num_heads": "n_heads",
    "ffn_dim": "hidden_dim",
    "activation": "activation",
    "dropout": "dropout",
    "attention_dropout": "attention_dropout",
}
# A block: its name, its projections, the norm after them, and its feed-forward with norm.
_BERT_BLOCK = (
    "encoder.layer",
    "self.query self.key self.value output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_DISTILBERT_BLOCK = (
    "transformer.layer",
    "q_lin k_lin v_lin out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.lin2",
    "output_layer_norm",
)
# The head for masked words: its projection, norm and bias, and the tied output layer.
_WORD_HEADS = {
    "bert.": (
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.bias",
        "cls.predictions.decoder",
    ),
    "distilbert.": (
        "vocab_transform",
        "vocab_layer_norm",
        "vocab_projector.bias",
        "vocab_projector",
    ),
    "roberta.": ("lm_head.dense", "lm_head.layer_norm", "lm_head.bias", "lm_head.decoder"),
}


def settings(family: str) -> dict[str, str]:
    """Their name in config.json for each field of ours."""
    return {**_SETTINGS, **(_DISTILBERT_SETTINGS if family == "distilbert" else _BERT_SETTINGS)}


def head_dropout(family: str, task: str) -> str | None:
    """The setting for the dropout before a head, if it has any."""
    if family != "distilbert":
        return None if task == "answer" else "classifier_dropout"
    return {"answer": "qa_dropout", "tag": "dropout"}.get(task, "seq_classif_dropout")


def word_head(family: str) -> tuple[str, ...]:
    return _WORD_HEADS[FAMILIES[family][1]]


def rows(config: BertConfig, prefix: str = "") -> list[Row]:
    """The whole model. `prefix` goes before the names of the backbone's tensors."""
    backbone = [Row(prefix + a, f"backbone.{b}", turn) for a, b, turn in _backbone(config)]
    return [*backbone, *_pooler(config, prefix), *_head(config)]


def _backbone(config: BertConfig) -> Iterator[Row]:
    yield Row("embeddings.word_embeddings.weight", "tokens.table")
    yield Row("embeddings.position_embeddings.weight", "tokens.positions.table")
    if config.num_segments:
        yield Row("embeddings.token_type_embeddings.weight", "segments.table")
    yield from table.layer_norm("embeddings.LayerNorm", "norm")
    block = _DISTILBERT_BLOCK if config.family == "distilbert" else _BERT_BLOCK
    stem, projections, first_norm, up, down, last_norm = block
    for index in range(config.num_layers):
        theirs, ours = f"{stem}.{index}", f"encoder.blocks.{index}"
        yield from table.attention(f"{theirs}.attention", projections, f"{ours}.attention")
        yield from table.layer_norm(f"{theirs}.{first_norm}", f"{ours}.attention.norm")
        yield from table.dense(f"{theirs}.{up}", f"{ours}.feed_forward.sublayer.up")
        yield from table.dense(f"{theirs}.{down}", f"{ours}.feed_forward.sublayer.down")
        yield from table.layer_norm(f"{theirs}.{last_norm}", f"{ours}.feed_forward.norm")


def _pooler(config: BertConfig, prefix: str) -> list[Row]:
    name = f"{prefix}pooler.dense"
    if config.family == "distilbert":
        name = "pre_classifier"
    elif _has_dense_in_head(config):
        name = "classifier.dense"
    return table.dense(name, "backbone.pooler") if config.pooler else []


def _head(config: BertConfig) -> Iterator[Row]:
    if config.task == "fill":
        project, norm, bias, _ = word_head(config.family)
        yield from table.dense(project, "head.project")
        yield from table.layer_norm(norm, "head.norm")
        yield Row(bias, "head.bias")
    elif config.task != "embed":
        name = "classifier.out_proj" if _has_dense_in_head(config) else "classifier"
        yield from table.dense("qa_outputs" if config.task == "answer" else name, "head.project")
    if config.next_sentence:
        yield from table.dense("cls.seq_relationship", "next_head.project")


def _has_dense_in_head(config: BertConfig) -> bool:
    return config.is_roberta and config.task in ("classify", "regress")
