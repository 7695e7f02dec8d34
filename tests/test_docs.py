"""The manual's examples run, and it names every option and command."""

import re
from dataclasses import fields
from pathlib import Path

from tables import create_customers

from oml_pg.cli.commands import app
from oml_pg.metrics.table import METRICS
from oml_pg.training.options import TrainOptions

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_examples_run(db, monkeypatch):
    monkeypatch.setenv("OML_PG_DSN", db.dsn())
    create_customers()
    for page in ("README.md", "docs/oml4py.md"):
        (script,) = examples(page, "python")
        exec(script, {})
    assert db.value("SELECT count(*) FROM scores") == 1200
    for page in ("README.md", "docs/reference.md"):
        (query,) = examples(page, "sql")
        assert len(db(query)) > 100


def test_the_reference_is_complete():
    reference = (ROOT / "docs/reference.md").read_text()
    options = [f"`{field.name}`" for field in fields(TrainOptions) if field.name != "target"]
    commands = [f"`oml-pg {command.callback.__name__}" for command in app.registered_commands]
    metrics = [re.sub("_(macro|micro|weighted)$", "", name) for name in METRICS]
    assert [name for name in options + commands + metrics if name not in reference] == []
