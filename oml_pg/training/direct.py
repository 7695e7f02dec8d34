"""What versions that come from no search share: clusterings and registered estimators."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.catalog.runs import running
from oml_pg.catalog.versions import Summary, Version, is_deployed
from oml_pg.dataset import Floats
from oml_pg.db.connection import fetch_row
from oml_pg.db.install import require_catalog
from oml_pg.errors import DataError
from oml_pg.explain.importance import measured
from oml_pg.features.drift import training_bins
from oml_pg.features.expressions import Feature, feature_sql
from oml_pg.features.selection import Selection
from oml_pg.frame.dataframe import find_columns
from oml_pg.frame.fetch import fetch_frame
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.types import FLOAT8
from oml_pg.model.cost import cost
from oml_pg.options import TrainOptions
from oml_pg.sampling.plan import BoundPlan, SplitPlan, make_plan
from oml_pg.sampling.staging import staged
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.promotion.gate import Decision
from oml_pg.versions.save import store_version


@dataclass(frozen=True)
class Source:
    """A frame's rows, to be sampled by the hash of their case id."""

    columns: Sequence[Column]
    n_rows: int
    plan: SplitPlan
    bound: BoundPlan

    def sample(self, n_rows: int) -> Rows:
        """About that many rows."""
        return self.bound.sample(0, [min(1.0, n_rows / self.n_rows)], "")

    def read(
        self, features: Sequence[Feature], n_rows: int, shown: Sequence[Column] = ()
    ) -> tuple[Floats, pd.DataFrame]:
        """A sample in hash order: its features, and the columns `shown` as they are."""
        expressions = [f"{self.bound.order(0)}::float8", *feature_sql(features, self.columns)]
        numbers = [Column(str(n), raw(sql), FLOAT8) for n, sql in enumerate(expressions)]
        found = fetch_frame(self.sample(n_rows), [*numbers, *shown])
        found = found.iloc[found.iloc[:, 0].to_numpy().argsort()].reset_index(drop=True)
        return found.iloc[:, 1 : len(numbers)].to_numpy(float), found.iloc[:, len(numbers) :]


@contextmanager
def open_source(frame: Proxy, options: TrainOptions) -> Iterator[Source]:
    """`options` has the model's name and schema. A name that is taken is refused at once."""
    rows, given = plan_of(frame)
    find_columns([*given, *rows.source_columns], options.case_id)
    require_catalog(rows.session)
    rows.session.query("SELECT oml.check_model_name(%s, %s)", [options.schema, options.name])
    with staged(rows, given, options.case_id, str(options.schema)) as (rows, columns):
        with rows.session.connection() as connection:
            (n_rows,) = fetch_row(connection, render(rows.select(raw("count(*)"))))
            if not n_rows:
                raise DataError(
                    "The source is empty: it has no rows. Load some, or widen the filter."
                )
            plan = make_plan(connection, rows, columns, options.case_id, None, None, None, n_rows)
        yield Source(columns, n_rows, plan, plan.bind(rows, columns))


@dataclass(frozen=True)
class Outcome:
    """A model with what is known of it. None of its scores is from held-out rows."""

    predictor: Predictor
    selection: Selection
    task: str
    algorithm: str
    metric: str
    metrics: dict[str, float | None]
    score_source: str
    x: Floats
    """The sampled rows of features, in hash order."""
    probes: Floats
    library_outputs: Floats
    n_fitted: int
    n_scored: int
    details: dict[str, Any]


def save_outcome(
    frame: Proxy, kind: str, options: TrainOptions, source: Source, outcome: Outcome
) -> Version:
    """Records a run of this `kind`. The version replaces another only with `deploy=True`."""
    predictor, session = measured(outcome.predictor, outcome.x), plan_of(frame)[0].session
    counts = {"sampled": len(outcome.x), "fitted": outcome.n_fitted, "scored": outcome.n_scored}
    summary = Summary(
        task=outcome.task,
        target=predictor.target.column,
        algorithm=outcome.algorithm,
        metric=outcome.metric,
        score=outcome.metrics.get(outcome.metric),
        score_source=outcome.score_source,
        metrics=outcome.metrics,
        predict_ms=cost(predictor.graph) / 1000,
        details={
            "weights": [],
            "findings": [],
            "score_interval": [None, None],
            "baseline_score": None,
            "left_out": list(outcome.selection.left_out.items()),
            "rows": {"labelled": source.n_rows, "null_target": 0, **counts},
            "share_scanned": 1.0,
            "split": asdict(source.plan),
            "profile": outcome.selection.profiles,
            "bins": training_bins(predictor.features, outcome.x, np.ones(len(outcome.x))),
            "importance": predictor.ranking,
            **outcome.details,
        },
    )

    def challenge(standing: Version) -> Decision:
        return Decision(
            False, f"It held out no rows on which to compare it with version {standing.number}."
        )

    given = {name: getattr(options, name) for name in ("name", "schema", "case_id", "deploy")}
    with running(session, kind, str(options.schema), str(options.name), frame.sql, given) as run:
        checked = outcome.probes, outcome.library_outputs
        version, decision = store_version(
            run, summary, predictor, predictor, *checked, options.deploy, challenge
        )
    if options.deploy is None and not is_deployed(session, version):
        warnings.warn(
            f"The name {version.model!r} was in use, so this is its version {version.number}, and "
            f"SQL still calls an earlier one. {decision} Pass deploy=True to replace that.",
            stacklevel=4,
        )
    return version
