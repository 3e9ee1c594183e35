"""XLM-R (Conneau et al. 2020): RoBERTa with a SentencePiece vocabulary."""

from typing import Any

from tokenizers import Tokenizer, processors

from zoo.checkpoints.repository import Repository
from zoo.checkpoints.settings import Settings
from zoo.checkpoints.tokenizers import (
    Pieces,
    TokenizerClass,
    read_sentencepiece,
    with_sentencepiece_rules,
)
from zoo.families.roberta import Roberta, RobertaTokenizer
from zoo.families.shapes.encoder import architectures


class XLMRobertaTokenizer(TokenizerClass):
    names = ("XLMRobertaTokenizer",)
    vocabulary = "sentencepiece.bpe.model"
    defaults = RobertaTokenizer.defaults

    def build(self, repository: Repository, stored: Any, settings: Settings) -> Tokenizer:
        tokenizer = stored or read_sentencepiece(repository, self.vocabulary, settings, _as_fairseq)
        first, last = settings["bos_token"], settings["eos_token"]
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[first, "$A", last],
            pair=[first, "$A", last, last, "$B", last],
            special_tokens=[(token, tokenizer.token_to_id(token)) for token in (first, last)],
        )
        return with_sentencepiece_rules(tokenizer, settings.get("add_prefix_space", True))


class XLMRoberta(Roberta):
    name = "xlm-roberta"
    published = ("FacebookAI/xlm-roberta-base",)
    architectures = architectures("XLMRoberta")
    tokenizer = XLMRobertaTokenizer()
    defaults = {"pad_id": 1}


def _as_fairseq(pieces: Pieces) -> Pieces:
    first = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    return [*first, *pieces[3:], ("<mask>", 0.0)]
