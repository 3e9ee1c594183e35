import re
import sys
import time

import pytest

from zoo.cli import waiting
from zoo.cli.console import input_lines, quietly, say

pytestmark = pytest.mark.one_backend


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(waiting, "PATIENCE", 0.02)


def shown_by(capfd, ending):
    text, deadline = "", time.monotonic() + 60
    while not re.search(ending, text) and time.monotonic() < deadline:
        time.sleep(0.01)
        text += capfd.readouterr().err
    return text


def test_a_wait_is_named_also_while_libraries_are_silenced(capfd):
    with waiting.doing("Loading"), waiting.showing_waits():
        with quietly():
            time.sleep(0.1)
        text = shown_by(capfd, r"\.{4}")
        say("warning: so")
    assert re.match(r"Loading\.{4,}\n(Loading\.+\n)*warning: so\n", text + capfd.readouterr().err)


def test_a_line_that_is_being_written_is_left_whole(capfd):
    with waiting.showing_waits():
        print("Once upon", end="", file=sys.stderr)
        time.sleep(0.2)
        print(" a time", file=sys.stderr)
    assert "Once upon a time\n" in capfd.readouterr().err


def test_waiting_for_input_shows_nothing(capfd, monkeypatch):
    def typed(*_):
        time.sleep(0.05)
        capfd.readouterr()
        time.sleep(0.2)
        yield capfd.readouterr().err

    monkeypatch.setattr("zoo.read_lines", typed)
    with waiting.showing_waits():
        assert list(input_lines(None, None)) == [""]
