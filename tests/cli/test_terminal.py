"""What holds for all commands: help, errors, progress, and a model's names as plain text."""

import io
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import typer
from models import noise
from onnx import TensorProto, helper

from onnxjit.cli import app, terminal

ON_MODELS = ["run", "check", "inspect", "bench", "profile", "compile -o out", "cache warm"]
ODD = "[bold]{0}\x1b[2J\x9b\u202e\n../a=b"
SHOWN = r"[bold]{0}\x1b[2J\x9b\u202e\n../a=b"


def odd_model(op_type="Sqrt", outputs=(f"{ODD}y",)):
    nodes = [helper.make_node(op_type, [f"{ODD}x"], [name], name=ODD) for name in outputs]
    x, *ys = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [ODD]) for name in (f"{ODD}x", *outputs))
    graph, opsets = helper.make_graph(nodes, ODD, [x], ys), [helper.make_opsetid("", 20)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name=ODD)


def commands(group=None, path=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        yield from commands(command, (name,)) if hasattr(command, "commands") else [((*path, name), command)]


@pytest.mark.parametrize(("path", "command"), list(commands()), ids=lambda value: getattr(value, "name", ""))
def test_each_command_has_help_and_is_in_the_manual_with_its_options(cli, path, command):
    assert command.help.split()[0] in cli(*path, "--help")
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
    options = [x.opts + x.secondary_opts for x in command.params if x.opts[0].startswith("-")]
    assert f"onnxjit {' '.join(path)}" in manual
    assert all(any(re.search(f"[` ]{spelling}\\b", manual) for spelling in option) for option in options)
    assert ["--json"] in options or path == ("exec",)


@pytest.mark.parametrize("command", ON_MODELS)
def test_a_missing_or_damaged_model_gets_one_line(cli, command):
    assert "No such file" in cli(*command.split(), "m.onnx", status=1)
    Path("m.onnx").write_text("hello")
    assert "not an ONNX model" in cli(*command.split(), "m.onnx", "--json", status=1)
    assert "Missing argument" in cli(*command.split(), status=2)


def test_exec_explains_a_program_that_cannot_start(cli, monkeypatch):
    Path("bin").mkdir()
    Path("bin/broken").touch(0o755)
    monkeypatch.setenv("PATH", "bin")
    assert "bin/broken" in cli("exec", "broken", status=1)


def test_compile_lists_its_files_as_json(cli, layer):
    files = cli.json("compile", cli.save(layer), "-o", "out", "--no-general")["files"]
    assert {file["path"]: file["bytes"] for file in files} == {str(x): x.stat().st_size for x in Path("out").iterdir()}


@pytest.mark.parametrize(
    ("command", "op_type", "status"),
    [
        ("run", "Sqrt", 0),
        ("run", ODD, 1),
        ("check --all", "Sqrt", 3),
        ("inspect", "Sqrt", 0),
        ("inspect --all", "Sqrt", 0),
        ("inspect", ODD, 3),
        ("inspect --show graph", "Sqrt", 0),
        ("inspect --show plan", "Sqrt", 0),
    ],
    ids=ascii,
)
def test_names_stay_text(cli, command, op_type, status):
    printed = cli(*command.split(), cli.save(odd_model(op_type)), "--shape", f"{ODD}x=8", status=status)
    assert SHOWN in printed
    assert all(line.isprintable() for line in printed.split("\n"))


def test_names_reach_json_whole_and_archives_as_plain_file_names(cli):
    names = [ODD, "/etc/x", "..", "file", "a\0b", "a%00b", "é:0"]
    np.save("x", noise(3))
    report = cli.json("run", cli.save(odd_model("Neg", names)), f"{ODD}x=x.npy", "-o", "out.npz")
    assert [output["name"] for output in report["outputs"]] == names
    members = [output["member"] for output in report["outputs"]]
    assert members[1:] == ["%2Fetc%2Fx", "..", "file", "a%00b", "a%2500b", "é:0"]
    assert all(name.isprintable() and "/" not in name for name in zipfile.ZipFile("out.npz").namelist())
    assert all((np.load("out.npz")[member] == -noise(3)).all() for member in members)


def test_an_archive_of_results_serves_as_inputs(cli):
    cli("run", cli.save(odd_model("Neg")), "--shape", f"{ODD}x=3", "--fetch", f"{ODD}x", "-o", "x.npz")
    assert cli.json("run", "m.onnx", "x.npz")["outputs"][0]["shape"] == [3]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_in_a_terminal(monkeypatch, is_terminal):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    with terminal.progress(ODD):
        pass
    assert SHOWN in stream.getvalue() if is_terminal else not stream.getvalue()


def test_a_measurement_cannot_be_endless(cli):
    assert "seconds" in cli("bench", "m.onnx", "--seconds", "inf", status=2)
