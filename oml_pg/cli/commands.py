"""The commands. Each parses its arguments, calls the Python API and prints."""

import inspect
import signal
import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Annotated, Any

import typer

import oml_pg as oml
from oml_pg.cli import catalog, jobs, loading, models, psql, training, ui
from oml_pg.cli.parameters import Dsn, Local, option
from oml_pg.cli.spelling import on_the_command_line

app = typer.Typer(
    help="AutoML for PostgreSQL: from a table to a model that scores in SQL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, passwords among them.
)


def _add_connected(*commands: Callable[..., None]) -> None:
    """Each also takes --dsn and --local, and starts with that database open."""
    for command in commands:
        app.command(command.__name__.rstrip("_").replace("_", "-"))(_connected(command))


def _connected(command: Callable[..., None]) -> Callable[..., None]:
    def run(*, dsn: Dsn = None, local: Local = False, **arguments: Any) -> None:
        oml.connect(dsn, local=local)
        command(**arguments)

    own, (dsn, local, _) = (inspect.signature(one).parameters.values() for one in (command, run))
    signature = inspect.Signature([*own, dsn, local])
    update_wrapper(run, command).__dict__["__signature__"] = signature
    return run


@app.command()
def demo(dsn: Annotated[str | None, option("Default: the private cluster.")] = None) -> None:
    """Make up a small shop, learn who will stop ordering, and score in SQL."""
    from oml_pg.cli.demo import run_demo

    oml.connect(dsn, local=dsn is None)
    run_demo()


app.command()(catalog.init)
_add_connected(catalog.upgrade, loading.load, training.train, training.apply)
_add_connected(models.models, models.report, models.effects)
app.command()(ui.ui)
app.command(context_settings={"ignore_unknown_options": True})(psql.psql)
_add_connected(models.deploy, models.rollback, models.set_threshold)
_add_connected(models.prune, models.drop, models.grant)
_add_connected(models.revoke, models.evaluate, models.drift, models.export, models.import_)
_add_connected(jobs.worker, jobs.jobs, jobs.wait, jobs.cancel)
_add_connected(jobs.retrain, jobs.schedule, jobs.unschedule)
_add_connected(jobs.schedule_apply, jobs.unschedule_apply)


def main() -> None:
    # Let a plain `kill` clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except oml.Error as error:
        spelling = partial(on_the_command_line, command="".join(sys.argv[1:2]))
        print(f"Error: {error.worded(spelling)}", file=sys.stderr)
        sys.exit(1)
