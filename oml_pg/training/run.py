"""Opens a training run: the pool, the rows, the job and the budget."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial

from oml_pg.catalog.runs import Run, running
from oml_pg.catalog.versions import Version, deployed_target, deployed_version, find_version
from oml_pg.db.install import require_catalog
from oml_pg.db.leases import creation_schema
from oml_pg.db.quoting import plain_name
from oml_pg.db.session import Session
from oml_pg.errors import invalid_option
from oml_pg.executor import Executor, LocalPool, open_cluster
from oml_pg.executor.memory import describe_limit
from oml_pg.features.cost import reading_cost
from oml_pg.frame.plan import Rows
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.serialization import spec_of
from oml_pg.model.trees import load_evaluator
from oml_pg.options import MAX_MODEL_NAME_BYTES, TrainOptions, count_workers
from oml_pg.sampling.validation import Validation
from oml_pg.search.budget import Budget, ClockBudget, EffortBudget
from oml_pg.search.context import SearchContext
from oml_pg.search.fitting import load_libraries
from oml_pg.search.meta import expected_regrets
from oml_pg.search.trial import Trial, Winner
from oml_pg.task import SEARCHED_TASKS
from oml_pg.training.algorithms import report_unsuited, what_to_search
from oml_pg.training.data import Prepared, prepare
from oml_pg.training.decision import with_rule
from oml_pg.training.outcome import OutcomeCases, outcome_cases
from oml_pg.training.progress import Listener, describe_data, describe_trial
from oml_pg.training.scoring_cost import room_for_model, within_limit

_SAVING_SECONDS = 0.6


@dataclass(frozen=True)
class Training:
    options: TrainOptions
    prepared: Prepared
    run: Run
    context: SearchContext
    say: Listener

    def on_fewer_features(self, prepared: Prepared) -> "Training":
        features = prepared.selection.features
        context = replace(
            self.context,
            dataset=prepared.dataset,
            microseconds=room_for_model(self.options, features),
            on_trial=partial(_note_trial, self.run, self.say, reading_cost(features)),
        )
        return replace(self, prepared=prepared, context=context)


def _note_trial(run: Run, say: Listener, reading: float, trial: Trial) -> None:
    run.record(trial, reading)
    say(describe_trial(trial))


@contextmanager
def training_run(
    frame: Proxy,
    options: TrainOptions,
    listener: Listener,
    validation: Validation | None = None,
    kind: str = "train",
    claimed: Run | None = None,
    executor: object = None,
    part_of: OutcomeCases | None = None,
) -> Iterator[Training]:
    """Unless a worker has `claimed` one, a job is recorded once the input has proved usable.

    `part_of` has the cases of an outcome, where `frame` is some of them.
    """
    started = time.monotonic()
    if options.task not in (None, *SEARCHED_TASKS):
        raise invalid_option("task", f"cannot be {options.task!r} here, since that has no target")

    def say(line: str) -> None:
        listener(f"[{time.monotonic() - started:5.1f} s] {line}")

    rows, columns = plan_of(frame)
    schema, options = creation_schema(rows.session, options.schema), options.located(rows)
    with open_pool(options.parallel, executor) as pool:
        if pool.n_workers < pool.max_threads:
            allowed = f"{pool.n_workers} of {pool.max_threads} worker processes"
            say(f"{describe_limit()} allows {allowed}.")
        for _ in range(pool.n_workers):
            pool.submit(load_libraries)
        require_catalog(rows.session)
        incumbent = deployed_before(rows.session, schema, options)
        winners = _earlier_winners(rows.session, schema, options)
        load_evaluator()
        known = None
        if options.name is not None:
            known = deployed_target(rows.session, schema, options.name, options.target)
        with outcome_cases(frame, options) as cases:
            read = (*plan_of(cases.frame), cases.options) if cases else (rows, columns, options)
            prepared = prepare(*read, pool, incumbent, validation, known, cases or part_of)
        prepared = with_rule(prepared, options, incumbent, known)
        if not validation:
            prepared = within_limit(prepared, options, pool)
        dataset, features = prepared.dataset, prepared.selection.features
        algorithms, subspaces = what_to_search(options, dataset)
        unsuited = report_unsuited(options, dataset.shape.task)
        prepared = replace(prepared, findings=[*prepared.findings, *unsuited])
        ranked = expected_regrets(algorithms, prepared.meta_features.values)
        algorithms = [algorithm for algorithm, _ in ranked]
        for line in describe_data(prepared):
            say(line)
        with nullcontext(claimed) if claimed else own_run(frame, options, kind, schema) as run:
            run.record_metric(prepared.metric.name)
            on_trial = partial(_note_trial, run, say, reading_cost(features))
            budget = _budget(options, prepared, pool, started)
            limits = options.seed, options.max_trials, room_for_model(options, features)
            context = SearchContext(
                dataset, prepared.metric, algorithms, budget, pool, *limits, on_trial
            )
            context = replace(context, subspaces=subspaces, winners=winners)
            if not context.n_held_out:
                # The folds give the score too, which takes others than the one that chose.
                context = replace(context, rows_to_screen=math.inf)
            yield Training(options, prepared, run, context, say)


def open_pool(parallel: int | None, executor: object) -> AbstractContextManager[Executor]:
    """`executor` is a Dask client or address, or None for this machine."""
    if executor is None:
        return LocalPool(count_workers(parallel))
    return open_cluster(executor, parallel)


def own_run(
    frame: Proxy, options: TrainOptions, kind: str, schema: str
) -> AbstractContextManager[Run]:
    rows = plan_of(frame)[0]
    reads = spec_of(frame, options.read_beside(rows.source_columns))
    name = options.name or name_stem(rows, options.target or str(options.task))
    return running(
        rows.session, kind, schema, name, frame.sql, asdict(options), not options.name, reads
    )


def deployed_before(session: Session, schema: str, options: TrainOptions) -> Version | None:
    """The version that the new one is compared with, and whose split it keeps."""
    if options.name is None:
        return None
    with session.connection() as connection:
        return deployed_version(connection, schema, options.name)


def _earlier_winners(session: Session, schema: str, options: TrainOptions) -> list[Winner]:
    if options.name is None or options.start_from is None:
        return []
    version = find_version(session, options.name, options.start_from, schema)
    return [dict(winner) for winner in version.summary.details.get("winners", ())]


def name_stem(rows: Rows, target: str) -> str:
    """A name that needs no quotes in SQL."""
    table = rows.relation.name if rows.relation and not rows.keeps_alive else "model"
    return plain_name(f"{table}_{target}", "model", MAX_MODEL_NAME_BYTES - 6)


def _budget(options: TrainOptions, prepared: Prepared, pool: Executor, started: float) -> Budget:
    if options.time_budget is None:
        # Whoever tries a small table expects its answer within a few seconds.
        shape = prepared.dataset.shape
        return EffortBudget(shape, share=min(1.0, shape.n_rows / 5000) ** 0.25)
    saving = min(_SAVING_SECONDS, options.time_budget / 10)
    return ClockBudget(started + options.time_budget - saving, pool.n_workers)
