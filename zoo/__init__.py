"""Whole models built from `keras_attn`, with their data, recipes and tasks."""

import os

from zoo.data.lines import read_lines
from zoo.data.parallel import ParallelText
from zoo.errors import DataWarning, InputError
from zoo.loading import load
from zoo.translator.config import TranslatorConfig
from zoo.translator.model import Translator
from zoo.translator.tasks import Translation

# Without its pooling allocator, TensorFlow on a CPU maps fresh pages for every large tensor, which
# makes the product for the logits three times slower. It reads this before its first operation.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")

__all__ = [
    "DataWarning",
    "InputError",
    "ParallelText",
    "Translation",
    "Translator",
    "TranslatorConfig",
    "load",
    "read_lines",
]
