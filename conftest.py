"""Shared by the tests and by the examples in docstrings, which run as tests."""

import io
import os
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_attn as ka
import zoo

# Searched for examples without PyTorch, it would stay half imported for the tests that use it.
collect_ignore = ["tests/checkpoints.py"]


@pytest.fixture(autouse=True)
def _seeded(doctest_namespace):
    keras.utils.set_random_seed(0)
    doctest_namespace.update(io=io, ka=ka, keras=keras, np=np, ops=keras.ops, zoo=zoo)


@pytest.fixture
def data_folder():
    if not os.environ.get("KERAS_ATTN_DATA"):
        pytest.skip("needs real data: set KERAS_ATTN_DATA")
    return Path(os.environ["KERAS_ATTN_DATA"])
