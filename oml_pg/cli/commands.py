"""The commands. Each parses its arguments, calls the Python API and prints."""

import inspect
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from functools import partial, update_wrapper
from typing import Annotated, Any

import typer

import oml_pg as oml
from oml_pg.cli import catalog, forecasts, jobs, loading, models, monitoring, psql, training, ui
from oml_pg.cli.parameters import Dsn, Json, Local, option
from oml_pg.cli.results import Result, status_of
from oml_pg.cli.spelling import on_the_command_line

app = typer.Typer(
    help="AutoML for PostgreSQL: from a table to a model that scores in SQL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, passwords among them.
)


def _add_connected(*commands: Callable[..., Result | None]) -> None:
    """Each also takes --dsn, --local and --json, and starts with that database open."""
    for command in commands:
        app.command(command.__name__.rstrip("_").replace("_", "-"))(_connected(command))


def _connected(command: Callable[..., Result | None]) -> Callable[..., None]:
    def run(*, dsn: Dsn = None, local: Local = False, as_json: Json = False, **own: Any) -> None:
        if context := own.get("context"):
            del context.params["as_json"]
        try:
            with redirect_stdout(sys.stderr) if as_json else nullcontext():
                oml.connect(dsn, local=local)
                result = command(**own) or Result({})
        except oml.Error as error:
            if as_json:
                print(Result({"error": _worded(error)}, status_of(error)).as_json())
            raise
        if as_json:
            print(result.as_json())
        if result.status:
            raise typer.Exit(result.status.value)

    own, (*shared, _) = (inspect.signature(one).parameters.values() for one in (command, run))
    update_wrapper(run, command).__dict__["__signature__"] = inspect.Signature([*own, *shared])
    return run


def _worded(error: oml.Error) -> str:
    return error.worded(partial(on_the_command_line, command="".join(sys.argv[1:2])))


@app.command()
def demo(dsn: Annotated[str | None, option("Default: the private cluster.")] = None) -> None:
    """Make up a small shop, learn who will stop ordering, and score in SQL."""
    from oml_pg.cli.demo import run_demo

    oml.connect(dsn, local=dsn is None)
    run_demo()


app.command()(catalog.init)
_add_connected(catalog.upgrade, loading.load, training.train, training.apply)
_add_connected(forecasts.forecast, forecasts.forecasts, forecasts.refresh)
_add_connected(models.models, models.report, models.effects)
app.command()(ui.ui)
app.command(context_settings={"ignore_unknown_options": True})(psql.psql)
_add_connected(models.deploy, models.rollback, models.set_threshold)
_add_connected(models.prune, models.drop, models.grant)
_add_connected(models.revoke, models.export, models.import_)
_add_connected(models.evaluate, monitoring.drift, monitoring.performance)
_add_connected(jobs.worker, jobs.jobs, jobs.wait, jobs.cancel)
_add_connected(jobs.retrain, jobs.schedule, jobs.unschedule)
_add_connected(jobs.schedule_apply, jobs.unschedule_apply)


def main() -> None:
    # Let a plain `kill` clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except oml.Error as error:
        print(f"Error: {_worded(error)}", file=sys.stderr)
        sys.exit(status_of(error).value)
