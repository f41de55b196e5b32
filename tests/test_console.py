"""Output in an encoding that lacks our symbols or a user's names, as on Windows when redirected."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from registry_support import machine, make  # noqa: F401

from teb_deploy.cli import cli
from teb_deploy.console import holding_notes, note
from teb_deploy.errors import TebError
from teb_deploy.schema import Column, Schema, Signal

SCHEMA = Schema(target=Signal.of(Column("débit 流量")), history=3)


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "utf-8"])
def test_every_help(encoding):
    helps = [CliRunner(encoding).invoke(cli, [name, "--help"]) for name in cli.commands]
    assert {result.exit_code for result in helps} == {0}
    text = "".join(result.stdout for result in helps)
    assert "\\u" not in text and ("β's" if encoding == "utf-8" else "beta's") in text


def test_names_are_escaped_in_text_and_whole_in_json():
    make("prior", schema=SCHEMA)

    def run(*line):
        command = [sys.executable, "-c", "from teb_deploy.cli import main; main()", *line]
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        return subprocess.run(command, env=environment, capture_output=True)

    assert "débit \\u6d41\\u91cf" in run("show", "prior").stdout.decode("cp1252")
    shown = json.loads(run("show", "prior", "--json").stdout)
    assert shown["schema"]["target"]["columns"][0]["name"] == "débit 流量"
    assert b"built-in prior 'beta->\\u6d41'" in run("show", "β→流").stderr


def test_a_library_user_can_silence_notes_or_take_them_over():
    def printed(setup):
        program = f"import logging; {setup}; from teb_deploy.console import note; note('100% so')"
        return subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True
        ).stderr

    assert printed("pass") == "100% so\n"
    assert printed("logging.getLogger('teb_deploy').setLevel('WARNING')") == ""
    assert printed("logging.basicConfig()") == "INFO:teb_deploy:100% so\n"


def test_notes_are_held_only_in_the_thread_that_asked(capsys):
    with holding_notes() as notes, ThreadPoolExecutor(1) as pool:
        note("mine")
        pool.submit(note, "another's").result()
    assert (notes, capsys.readouterr().err) == (["mine"], "another's\n")


def test_an_error_keeps_its_cause_and_remedy_apart_in_another_process():
    error = pickle.loads(pickle.dumps(TebError("It is blank.", "Fill it in.")))
    assert (error.cause, error.remedy) == ("It is blank.", "Fill it in.")
    assert str(error) == "It is blank. Fill it in."
