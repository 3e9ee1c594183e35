"""Whole models built from `keras_attn`, with their data, recipes and tasks."""

from zoo import tuning  # noqa: F401 # isort: skip (it must come before TensorFlow)

from zoo.bert.config import BertConfig
from zoo.bert.model import Bert
from zoo.bert.results import Choice, Filler, Span
from zoo.data.documents import Documents
from zoo.data.labelled import LabelledTexts, MultipleChoice
from zoo.data.labelled_images import LabelledImages
from zoo.data.lines import read_lines
from zoo.data.parallel import ParallelText
from zoo.data.questions import Questions
from zoo.data.tagged import TaggedSentences
from zoo.data.vectors import WordVectors
from zoo.errors import DataWarning, InputError
from zoo.labels import Classification
from zoo.loading import load
from zoo.resuming import Checkpoints
from zoo.translator.config import TranslatorConfig
from zoo.translator.model import Translator
from zoo.translator.tasks import Translation
from zoo.vit.config import ViTConfig
from zoo.vit.model import ViT

__all__ = [
    "Bert",
    "BertConfig",
    "Checkpoints",
    "Choice",
    "Classification",
    "DataWarning",
    "Documents",
    "Filler",
    "InputError",
    "LabelledImages",
    "LabelledTexts",
    "MultipleChoice",
    "ParallelText",
    "Questions",
    "Span",
    "TaggedSentences",
    "Translation",
    "Translator",
    "TranslatorConfig",
    "ViT",
    "ViTConfig",
    "WordVectors",
    "load",
    "read_lines",
]
