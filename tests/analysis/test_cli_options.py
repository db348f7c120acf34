"""What every command shares: --checks, --output-type, and output that any stream can take."""

import json
import os
import subprocess
import sys

import click
import pytest

from rubricgate.cli import main

OWN = """\
from operator import contains
from pydantic import BaseModel
from rubricgate import Rubric

class Answer(BaseModel):
    text: str
    amount: int = 0

def polite(output, context):
    return "please" in output

def small(output, context):
    return output.amount < 100

BY_NAME = {"polite": polite}
rubric = Rubric([("small", 1, small)])
"""


@pytest.fixture(autouse=True)
def _own_module(write, monkeypatch):
    write("own.py", OWN)
    monkeypatch.syspath_prepend(".")
    yield
    sys.modules.pop("own", None)


@pytest.mark.parametrize("given", ["own", "own.py", "./own.py", "own:BY_NAME", "own:polite"])
def test_checks_gives_a_file_its_own_checks(run, write, given):
    write("r.yaml", "a: {weight: 0.5, check: polite}\nb: {weight: 0.5, check: {contains: go}}\n")
    write("d.jsonl", [{"output": "go, please"}, {"output": "go"}])
    result = run(f"check r.yaml d.jsonl --min-mean 0.7 --checks {given} --json")
    assert (result.exit_code, json.loads(result.stdout)["mean"]) == (0, 0.75)


@pytest.mark.parametrize("rubric", ["own:rubric", "r.yaml --checks own"])
def test_output_type_turns_rows_into_objects(run, write, rubric):
    write("r.yaml", "criteria: {small: {weight: 1, check: small}}\npolicy: {1: accept}\n")
    write("d.jsonl", [{"output": {"text": "a"}}, {"output": {"text": "b", "amount": 500}}])
    result = run(f"check {rubric} d.jsonl --min-mean 0.5 --output-type own:Answer --json")
    assert (result.exit_code, json.loads(result.stdout)["mean"]) == (0, 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("r.yaml --checks mine", "--checks: No module named 'mine'"),
        ("r.yaml --output-type Answer", "as in myapp.models:Answer"),
        ("r.yaml --output-type own:Anser", "'Answer'"),
        ("r.yaml --output-type own:polite", "is not a type"),
        ("own:rubric --checks own", "--checks is for a rubric file"),
    ],
)
def test_a_wrong_name_is_explained(run, write, arguments, message):
    write("r.yaml", "a: {weight: 1, check: not_blank}\n")
    write("d.jsonl", [{"output": "a"}])
    result = run(f"score {arguments} d.jsonl")
    assert result.exit_code == 2
    assert message in result.stderr


def test_every_command_with_a_rubric_takes_both_options():
    context = click.Context(main)
    for name in main.list_commands(context):
        parameters = {each.name for each in main.get_command(context, name).params}
        assert "rubric" not in parameters or {"checks", "output_type"} <= parameters, name


def test_subcommands_are_not_listed_as_commands():
    names = main.list_commands(click.Context(main))
    assert {"score", "lint", "review", "serve", "migrate", "run", "notify", "warm-up"} <= set(names)
    assert "approve" not in names


@pytest.mark.parametrize("command", ["score", "check --min-mean 1"])
def test_japanese_text_survives_a_cp1252_pipe(write, command):
    write("r.yaml", "丁寧: {weight: 1, check: {contains: ください}}\n")
    write("d.jsonl", [{"id": "一", "output": "はい"}])
    done = subprocess.run(
        [sys.executable, "-m", "rubricgate", *command.split(), "r.yaml", "d.jsonl"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (int(command != "score"), b"")
    assert rb"\u4e01\u5be7" in done.stdout


def test_a_mistyped_command_gets_a_suggestion(run):
    result = run("repaly")
    assert (result.exit_code, "did you mean 'replay'?" in result.stderr) == (2, True)
