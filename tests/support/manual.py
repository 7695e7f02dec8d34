"""Reads the manual's examples, and runs them as a reader would."""

import re
import shlex
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from typer.testing import CliRunner
from workers import OML_PG, eventually

from oml_pg.cli.commands import app

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]

_BLOCK = re.compile(r"(?:<!-- not run: ([^\n]+) -->\n)?^ *```(\w*)\n(.*?)^ *```", re.S | re.M)
_COMMAND = re.compile(r"oml-pg |pip |make |docker |psql |python|\.venv/")
_READY = {"ui": "?token=", "worker": "takes the jobs"}


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    why_not_run: str


def blocks(page):
    """Without a language, a block is shell if it starts with a command, and else a drawing."""
    return [
        Block(language or ("sh" if _COMMAND.match(text) else "text"), text, reason)
        for reason, language, text in _BLOCK.findall((ROOT / page).read_text())
    ]


def examples(page, language):
    return [one.text for one in blocks(page) if one.language == language and not one.why_not_run]


def on_test_database(text, db):
    return re.sub(r"postgresql://[\w@./]+", lambda _: db.dsn(), text)


def run_command(line, db):
    """Gives what it printed. A command that serves is stopped, as by Ctrl-C, once it is ready."""
    program, *arguments = (on_test_database(word, db) for word in shlex.split(line, comments=True))
    assert program == "oml-pg", f"Mark its block as not run: {line}"
    if arguments[0] in _READY:
        return _serve(arguments + ["--port", "0"] * (arguments[0] == "ui"))
    if arguments[0] == "psql":
        return subprocess.check_output([OML_PG, *arguments], text=True)
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def _serve(arguments):
    log, ready = Path("log"), _READY[arguments[0]]
    with log.open("w") as file:
        server = subprocess.Popen([OML_PG, *arguments], stdout=file, stderr=file)
    try:
        eventually(lambda: ready in log.read_text() or server.poll() is not None)
    finally:
        server.send_signal(signal.SIGINT)
        server.wait(60)
    assert ready in log.read_text() and server.returncode == 0, log.read_text()
    return log.read_text()
