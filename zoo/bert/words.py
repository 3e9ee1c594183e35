"""Where words begin among a text's tokens."""

import re
import unicodedata

from zoo.data.subwords import Tokens

# The symbols that BERT splits at, and scripts without spaces: Thai to Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile(
    "[$+<=>^`|~\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f\U00020000-\U0003ffff]"
)


def word_starts(tokens: Tokens) -> list[int]:
    """The index of each word's first token. Where a script has no spaces, each token is a word."""
    starts, previous, end_before = [], "", 0
    for index, (start, end) in enumerate(tokens.offsets):
        piece = tokens.text[start:end].strip()
        is_new = index == 0 or tokens.words[index] != tokens.words[index - 1]
        # SentencePiece splits only at spaces. Tokens that spell one character stay together.
        divides = (
            start >= end_before and piece and previous and _stands_alone(previous[-1] + piece[0])
        )
        is_accent = piece and unicodedata.category(piece[0]).startswith("M")
        if (is_new or divides) and not (is_accent and previous and start <= end_before):
            starts.append(index)
        previous, end_before = piece, end
    return starts


def _stands_alone(characters: str) -> bool:
    is_punctuation = (unicodedata.category(character).startswith("P") for character in characters)
    return any(is_punctuation) or bool(_UNSPACED.search(characters))
