"""Predictions as lazy frames, and metrics computed in the database."""

import math
import warnings
from dataclasses import dataclass, replace
from datetime import datetime

import pandas as pd

from oml_pg.db.connection import server_warnings
from oml_pg.db.quoting import MAX_NAME_BYTES, literal, shorten
from oml_pg.db.session import Session
from oml_pg.errors import DataError, NotFoundError, OptionError
from oml_pg.features.drift import is_watched
from oml_pg.features.expressions import columns_for
from oml_pg.frame.dataframe import DataFrame, find_column
from oml_pg.frame.fetch import fetch_table
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.types import FLOAT8
from oml_pg.metrics.table import METRICS
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.related import (
    Time,
    instant,
    join_columns,
    related_columns,
    require_tables,
    require_takes_time,
)
from oml_pg.scoring.sql.functions import prediction_sql, score_call
from oml_pg.scoring.sql.inputs import input_arrays
from oml_pg.scoring.sql.program import Names
from oml_pg.scoring.sql.quantiles import quantile_columns


@dataclass(frozen=True)
class Scorer:
    """Builds queries on one version's functions."""

    session: Session
    names: Names
    predictor: Predictor
    keeps_alive: tuple[object, ...] = ()
    """What must outlive the queries, such as the lease of an unnamed model."""
    at: datetime | None = None
    """As of when an outcome's model scores. None is whenever a query runs."""

    def as_of(self, at: Time) -> "Scorer":
        if at is None:
            return self
        require_takes_time(self.predictor)
        return replace(self, at=instant(self.session, at))

    def at_one_time(self) -> "Scorer":
        """For a run of several queries."""
        if self.at or not self.predictor.takes_time:
            return self
        return replace(self, at=instant(self.session, None))

    def inputs(self, x: Proxy) -> tuple[Rows, list[Column]]:
        """The frame's rows, and each feature's column in them. Related features are joined."""
        rows, columns = plan_of(x)
        require_same_session(rows, self.session)
        joined, features = rows, self.predictor.features
        if self.predictor.related:
            with self.session.connection() as connection:
                require_tables(connection, self.names)
            starts = join_columns(self.predictor, rows, columns)
            joined, computed = related_columns(self.predictor, rows, starts, self.at)
            columns = (*columns, *computed)
        return joined, columns_for(features, columns, rows)

    def predict(self, x: Proxy, supplemental: Proxy | None, with_probability: bool) -> DataFrame:
        gives_score = self.predictor.target.task.gives_score
        rows, outputs = self._outputs(x, shared=with_probability or gives_score)
        prediction = raw(prediction_sql(self.names, self.predictor, outputs))
        columns = [Column("PREDICTION", prediction, self.predictor.target.prediction_type)]
        if gives_score:
            columns.append(Column("SCORE", raw(f"{outputs}[3]"), FLOAT8))
        elif with_probability:
            self._require_classes()
            columns.append(Column("PROBABILITY", raw(f"{outputs}[{outputs}[1] + 1]"), FLOAT8))
        return beside(supplemental, rows, columns)

    def predict_proba(self, x: Proxy, supplemental: Proxy | None) -> DataFrame:
        self._require_classes()
        rows, outputs = self._outputs(x, shared=True)
        target = self.predictor.target
        columns = []
        for place, text in sorted(enumerate(target.classes, 2), key=lambda p: target.label(p[1])):
            name = f"PROBABILITY_OF_{text}"
            if len(name.encode()) > MAX_NAME_BYTES:
                name = f"{shorten(name, MAX_NAME_BYTES - 5)}_{place - 1}"
            columns.append(Column(name, raw(f"{outputs}[{place}]"), FLOAT8))
        return beside(supplemental, rows, columns)

    def quantiles(self, x: Proxy, supplemental: Proxy | None, levels: object) -> DataFrame:
        rows, call = self._outputs(x, shared=False)
        return beside(supplemental, rows, quantile_columns(self.predictor, call, levels))

    def likeliest(self, x: Proxy, supplemental: Proxy | None, n_classes: int) -> DataFrame:
        """TOP_1, TOP_1_PROB and so on: each row's likeliest classes."""
        self._require_classes()
        rows, outputs = self._outputs(x, shared=True)
        target = self.predictor.target
        label = f"({self.names('labels')}())[ranked.place]::{target.type.sql}"
        ranked = (
            f"FROM pg_catalog.unnest({outputs}[2:]) WITH ORDINALITY AS ranked (chance, place)"
            " ORDER BY ranked.chance DESC, ranked.place LIMIT 1"
        )
        columns = [
            Column(f"TOP_{n + 1}{suffix}", raw(f"(SELECT {value} {ranked} OFFSET {n})"), its_type)
            for n in range(min(n_classes, len(target.classes)))
            for suffix, value, its_type in [("", label, target.type), ("_PROB", "chance", FLOAT8)]
        ]
        return beside(supplemental, rows, columns)

    def metrics_call(self, x: Proxy, segment: str = "0") -> str:
        """A function call that gives segment, n_rows, metric and value, as in `sql/metrics.sql`."""
        target = self.predictor.target
        column = find_column(plan_of(x)[1], target.column)
        target.require_readable(column)
        rows, outputs = self._outputs(x, shared=False)
        actual = target.class_sql(column) if target.task.has_classes else target.sql(column)
        # OFFSET 0 has the model run once a row. Unlike a lateral call, it allows a parallel plan.
        listed = map(raw, (segment, actual, outputs))
        pairs = render(rows.where(target.is_labelled(column)).select(*listed))
        scored = f"FROM ({pairs} OFFSET 0) AS scored (segment, actual, outputs)"
        if not target.task.has_classes:
            query = f"SELECT segment, actual, outputs[1] {scored}"
            return f"oml.regression_metrics_by({literal(query)})"
        labels = f"{self.names('labels')}()"
        of_actual = f"coalesce(outputs[array_position({labels}, actual) + 1], 0)"
        query = f"SELECT segment, actual, ({labels})[outputs[1]], {of_actual}, outputs[3] {scored}"
        return f"oml.classification_metrics_by({literal(query)}, {literal(target.positive)})"

    def metrics(self, x: Proxy) -> dict[str, float]:
        """Every metric that fits the task, over the rows that have a target."""
        target = self.predictor.target
        found = dict(self.session.query(f"SELECT metric, value FROM {self.metrics_call(x)}"))
        if not found:
            raise DataError(
                f"No row has a value in {target.column!r}, so there is nothing to score."
            )
        return {
            name: math.nan if found[name] is None else found[name]
            for name in METRICS
            if name in found
        }

    def drift(self, x: Proxy, max_rows: int | None) -> pd.DataFrame:
        """What `oml.drift` gives, for any frame."""
        (rows, columns), features = self.inputs(self._active(x)), self.predictor.features
        pairs = [p for p in zip(features, columns, strict=True) if is_watched(p[0])]
        arrays = input_arrays([f for f, _ in pairs], [f.input_sql(*c.value) for f, c in pairs])
        inputs = [f.input_sql(*c.value) for f, c in zip(features, columns, strict=True)]
        selected = *arrays, score_call(self.names, features, inputs)
        table = fetch_table(
            self.session,
            "SELECT d.* FROM oml.model_versions v, oml.measure_drift(v, %s, %s) d WHERE v.id = %s",
            [render(rows.select(*map(raw, selected))), max_rows, self.names.version_id],
        )
        if table.empty:
            raise NotFoundError("This version of the model has been dropped.")
        return table.astype({name: float for name in table if str(name).endswith("_rate")})

    def _active(self, x: Proxy) -> DataFrame:
        """Without the entities that an outcome's training would have left out."""
        rows, columns = plan_of(x)
        require_same_session(rows, self.session)
        known = [*rows.source_columns, *columns]
        by_name = {name: c for c in known for name in (c.stored_as, c.name) if name}
        with self.session.connection() as connection, server_warnings(connection) as heard:
            found = connection.execute(
                "SELECT a.* FROM oml.model_versions v, oml.active_entities(v, %s, %s) a"
                " WHERE v.id = %s AND a.query IS NOT NULL",
                [list(by_name), self.at, self.names.version_id],
            ).fetchall()
        for warning in heard:
            warnings.warn(warning, stacklevel=4)
        for key, query in found:
            rows = rows.where(raw(f"({', '.join(by_name[name].sql for name in key)}) IN ({query})"))
        return DataFrame(rows, columns)

    def _outputs(self, x: Proxy, shared: bool) -> tuple[Rows, str]:
        """With `shared`, the model runs once a row however many columns read its outputs."""
        rows, columns = self.inputs(x)
        rows = replace(rows, keeps_alive=(*rows.keeps_alive, *self.keeps_alive))
        features = self.predictor.features
        pairs = zip(features, columns, strict=True)
        call = score_call(self.names, features, [f.input_sql(*column.value) for f, column in pairs])
        return rows.with_lateral(call) if shared else (rows, call)

    def _require_classes(self) -> None:
        if self.predictor.target.task.gives_score:
            raise OptionError("An anomaly model has no probabilities. predict(x) gives its SCORE.")
        if "probability" not in self.predictor.target.task.sql_functions:
            raise OptionError("A regression model has no probabilities. Use predict(x).")


def require_same_session(rows: Rows, session: Session) -> None:
    if rows.session is not session:
        raise OptionError(
            "The frame and the model come from different connections. "
            "Get both again with oml.sync() and oml.load()."
        )


def beside(supplemental: Proxy | None, rows: Rows, columns: list[Column]) -> DataFrame:
    if supplemental is None:
        return DataFrame(rows, columns)
    their_rows, theirs = plan_of(supplemental)
    if clash := {column.name for column in theirs} & {column.name for column in columns}:
        raise OptionError(f"supplemental_cols has a column {clash.pop()!r} too. Leave it out.")
    return DataFrame(rows.serving(their_rows, "supplemental_cols"), [*theirs, *columns])
