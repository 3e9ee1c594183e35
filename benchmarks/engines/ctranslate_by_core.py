"""CTranslate2 with a batch for each core, in place of all cores on one batch."""

import functools
import os

from benchmarks.engines import ctranslate

translate = functools.partial(ctranslate.translate, at_once=os.cpu_count())
