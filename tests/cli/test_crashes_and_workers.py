"""Real processes: killed, started again, and two at once."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import keras_attn as ka
import zoo
from tests import tiny
from tests.cli import cluster, worker
from tests.helpers import BACKEND, ENVIRONMENT, assert_close

pytestmark = [
    pytest.mark.one_backend,
    pytest.mark.skipif(BACKEND != "tensorflow", reason="about tf.distribute"),
]

# The command, killed at its first rename or removal after a file has appeared.
KILLED_ON_SIGHT = """
import os, runpy, sys
sign, events = sys.argv.pop(1), ("os.rename", "shutil.rmtree")
sys.addaudithook(lambda e, _: e in events and os.path.exists(sign) and os.kill(os.getpid(), 9))
runpy.run_module("keras_attn_cli", run_name="__main__")
"""


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, corpus = tiny.translator(dropout=0.2, optimizer="adam", batch_tokens=24)
    model.save("start.keras")
    Path("pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in corpus))
    files = f"--model {tmp_path}/start.keras --tsv {tmp_path}/pairs.tsv --output m.keras"
    return f"-m keras_attn_cli train translator {files} --steps 60 --checkpoint-every 10".split()


def assert_same_weights(*paths):
    for ours, theirs in zip(*(zoo.load(path).get_weights() for path in paths), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_kills_at_several_moments_change_nothing(train):
    line, folder = [sys.executable, *train, "--csv", "log.csv"], Path("m.keras.checkpoints")
    subprocess.run([*line, "--output", "whole.keras", "--csv", "whole.csv"], env=ENVIRONMENT)
    during_a_save, after_one = ".partial/step-000000020.keras", "step-000000040.keras"
    for sign in (during_a_save, after_one):
        doomed = [sys.executable, "-c", KILLED_ON_SIGHT, folder / sign, *line[3:]]
        code = subprocess.run(doomed, env=ENVIRONMENT).returncode
        assert (code, (folder / sign).exists()) == (-9, True)
    done = subprocess.run([*line, "--tensorboard", "tb"], env=ENVIRONMENT, capture_output=True)
    assert b"Going on from step 40" in done.stderr
    assert_same_weights("m.keras", "whole.keras")
    assert not folder.exists()

    logs = [
        [*csv.DictReader(Path(name).read_text().splitlines())] for name in ("log.csv", "whole.csv")
    ]
    assert [row["step"] for row in logs[0]] == [row["step"] for row in logs[1]]
    assert logs[0][-1] == logs[1][-1]
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert EventAccumulator("tb").Reload().Tensors("loss")[-1].step == 60


def test_a_killed_worker_stops_the_other_and_both_go_on(train):
    assert [code for code, _ in cluster.run(*train, "--output", "whole.keras")] == [0, 0]
    chief, other = cluster.run(*train, kill_when="worker0/m.keras.checkpoints/step-000000020.keras")
    assert (chief[0], other[0]) == (1, -9)
    assert "error: Lost contact with another worker" in chief[1]
    for code, log in cluster.run(*train, "--csv", "log.csv", "--valid-tsv", "../pairs.tsv"):
        assert (code, "Going on from step" in log) == (0, True), log
    assert_same_weights("worker0/m.keras", "worker0/whole.keras")
    assert list(Path("worker1").iterdir()) == []


def test_two_workers_give_what_one_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code, log in cluster.run(worker.__file__):
        assert code == 0, log
    expected = worker.results(ka.Devices())
    assert expected["seen"] == [3] * 7
    for index in range(2):
        found = json.loads(Path(f"worker{index}/found.json").read_text())
        assert "The workers read different numbers of batches" in found.pop("refusal")
        for name, values in found.items():
            assert_close(np.array(values), np.array(expected[name]), 1e-5)
