"""Defaults for TensorFlow on a CPU, which it reads from the environment."""

import os
import platform
import sys

# Without its pooling allocator, TensorFlow on a CPU maps fresh pages for every large tensor, which
# makes the product for the logits three times slower. It reads this before its first operation.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")

# TensorFlow turns oneDNN on only for recent processors, though it trains faster on older ones too.
# Each of its libraries reads this once, so after its import a change would reach only some.
if (
    platform.machine() in ("x86_64", "AMD64")
    and os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow"
    and "tensorflow" not in sys.modules
):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
