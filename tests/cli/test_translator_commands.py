import json
import re
import subprocess
import sys

import pytest

from tests.helpers import ENVIRONMENT, run_python
from zoo.cli import numbers

pytestmark = pytest.mark.one_backend

COMMAND = [sys.executable, "-m", "zoo.cli"]
QUIET_IS_OUR_JOB = {name: value for name, value in ENVIRONMENT.items() if "TF_" not in name}


def new_process(*arguments, stdin=b""):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(
        command, input=stdin, env=QUIET_IS_OUR_JOB, capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr.decode()
    without_waits = re.sub(r"(?m)^[A-Z][\w ]+\.{3,}\n", "", done.stderr.decode())
    return done.stdout.decode(), without_waits


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "numbers.keras"
    return path, new_process("demo", "--output", path, "--picture", f"{path}.png", "--json")[0]


@pytest.mark.parametrize(
    ("number", "english", "german"),
    [
        (0, "zero", "null"),
        (101, "one hundred one", "einhunderteins"),
        (1067, "one thousand sixty-seven", "eintausendsiebenundsechzig"),
        (
            231_016,
            "two hundred thirty-one thousand sixteen",
            "zweihunderteinunddreißigtausendsechzehn",
        ),
    ],
)
def test_number_words(number, english, german):
    assert (numbers.english(number), numbers.german(number)) == (english, german)


@pytest.mark.slow
def test_the_demo_learns_unseen_numbers(demo):
    assert json.loads(demo[1].splitlines()[-1])["accuracy"] >= 0.95
    assert demo[0].with_suffix(".keras.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_one_line_out_for_each_line_in_and_no_chatter(demo):
    text = "\ufefftwo hundred thirty-five\r\n\r\n \nfive\u2028hundred twelve".encode()
    printed = new_process("translate", demo[0], stdin=text)
    assert printed == ("zweihundertfünfunddreißig\n\n\nfünfhundertzwölf\n", "")


@pytest.mark.slow
def test_candidates_and_scores(demo, command, tmp_path):
    (tmp_path / "in.txt").write_text("five hundred twelve\n")
    record = json.loads(command(f"translate {demo[0]} in.txt --json --n-best 2")[1])
    assert record["text"] == record["candidates"][0]["text"] == "fünfhundertzwölf"
    assert record["score"] > record["candidates"][1]["score"]
    (tmp_path / "t.tsv").write_text("five hundred twelve\tfünfhundertzwölf\n", encoding="utf-8")
    scores = json.loads(command(f"evaluate {demo[0]} --tsv t.tsv --json --beam-size 1")[1])
    assert scores["chrf"] == 100
    (tmp_path / "in.txt").write_text("five hundred twelve. five hundred twelve\n")
    split, whole = (command(f"translate {demo[0]} in.txt --{no}by-sentence") for no in ("", "no-"))
    assert (split[1].count("hundertzwölf"), whole[0]) == (2, 0)
    assert whole[1] != split[1]


def test_help_loads_no_backend():
    printed = run_python("""
import sys
from zoo.cli.__main__ import app
app(["train", "translator", "--help"], standalone_mode=False)
print(sorted({"keras", "numpy", "tensorflow"} & sys.modules.keys()))
""")
    assert "--minutes" in printed
    assert printed.endswith("[]\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--source a.en --target short.de", "a.en has 2 lines but short.de has 1"),
        ("--source a.en --target empty", "empty is empty"),
        ("--source a.en --target missing", "no file missing"),
        ("--source a.en", "Give one of"),
        ("--source a.en --target a.de --tsv a.de", "Give one of"),
        ("--source a.en --target a.de --columns 1,2", "--columns does not apply"),
        ("--source a.en --target a.de --valid-source a.en", "--valid-target"),
        ("--source a.en --target a.de --output nowhere/m.keras", "Cannot write nowhere"),
        ("--source a.en --target a.de --output m.h5", "ends in .keras"),
        ("--source a.en --target a.de --minutes 0", "--minutes must be above 0"),
        ("--source a.en --target a.de --max-length long", "--max-length must be"),
        ("--source a.en --target a.de --size huge", "no size 'huge'"),
        ("--source a.en --target a.de --set dim", "--set takes name=value"),
        ("--source a.en --target a.de --set size=tiny", "no setting 'size'"),
        ("--source a.en --target a.de --set gated=maybe", "True or False"),
        ("--source a.en --target a.de --dropout 0.1 --set dropout=0.2", "given twice"),
        ("--source a.en --target a.de --set self=1", "no setting 'self'"),
        ("--source a.en --target a.de --set activation=[1]", "activation"),
        ("--source a.en --target a.de --set banned_ids=[1.7]", "not 1.7"),
        ("--source a.en --target a.de --set banned_ids=[9999]", "must be below"),
        ("--source a.en --target a.de --set end_id=7", "Leave them out"),
        ("--source a.en --target a.de --set pad_id=5 --model s.keras", "does not apply"),
        ("--source a.en --target a.de --set decay_tables=true", "above 0"),
        ("--dataset multi30k --languages en,xx", "'xx'"),
    ],
)
def test_bad_input_stops_with_one_line(command, tmp_path, flags, message):
    code, out, err = command(f"train translator --output m.keras {flags}")
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not (tmp_path / "m.keras").exists()
