"""Shared by the tests and by the examples in docstrings, which run as tests."""

import gc
import io
import os
import re
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_attn as ka
import zoo

# Searched for examples without PyTorch, it would stay half imported for the tests that use it.
collect_ignore = ["tests/checkpoints.py"]

_PUBLISHED = re.compile(r'zoo\.load\("[\w-]+/[^#]*?$', re.MULTILINE)

# Several devices, for the tests of distribution. Neither backend can add one once it has started.
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    two = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
elif keras.backend.backend() == "jax":
    import jax

    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_default_matmul_precision", "highest")  # A GPU would round to TF32.


@pytest.fixture(autouse=True, scope="module")
def _small_heap():
    """Or each collection walks all backends and all graphs so far, which takes seconds."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _seeded(doctest_namespace):
    keras.utils.set_random_seed(0)
    if torch := sys.modules.get("torch"):  # It draws the reference models, on any backend.
        torch.manual_seed(0)
    doctest_namespace.update(io=io, ka=ka, keras=keras, np=np, ops=keras.ops, zoo=zoo)


@pytest.fixture(autouse=True)
def _graph_optimizer(request):
    """It takes a sixth of a tiny model's time. Published models and exports keep it."""
    if keras.backend.backend() == "tensorflow":
        is_kept = request.node.get_closest_marker("hub") or request.node.nodeid.startswith(
            ("tests/export", "tests/cli", "tests/accelerators")
        )
        is_kept = is_kept and "shallow_hub" not in request.fixturenames
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not is_kept})


@pytest.fixture
def data_folder():
    if not os.environ.get("KERAS_ATTN_DATA"):
        pytest.skip("needs real data: set KERAS_ATTN_DATA")
    return Path(os.environ["KERAS_ATTN_DATA"])


def pytest_addoption(parser):
    parser.addoption(
        "--whole",
        action="store_true",
        help="all of the real data, and the examples on published models",
    )


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if isinstance(item, pytest.DoctestItem) and _PUBLISHED.search(item.dtest.docstring):
            item.add_marker(pytest.mark.hub)
            item.add_marker(
                pytest.mark.skipif(not config.getoption("whole"), reason="needs --whole")
            )
        if item.get_closest_marker("hub"):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("hub") and not os.environ.get("KERAS_ATTN_HUB"):
        pytest.skip("downloads checkpoints: set KERAS_ATTN_HUB=1")
