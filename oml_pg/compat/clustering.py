"""OML4Py's k-means class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from oml_pg.algorithms.kmeans import Clustering
from oml_pg.compat.details.clusters import cluster_tables, wide_centroids
from oml_pg.compat.details.tables import to_json
from oml_pg.compat.predicting import Predicting, refuse
from oml_pg.compat.settings import read_settings
from oml_pg.compat.stored import CaseId, Fitted, Stored, detail
from oml_pg.dataset import Floats
from oml_pg.db import leases
from oml_pg.errors import DataError, OptionError
from oml_pg.features.expressions import Feature
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.fetch import fetch_aggregates
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.types import FLOAT8
from oml_pg.options import TrainOptions
from oml_pg.scoring.sql.centroids import squared_distance_sql
from oml_pg.training.clustering import CLUSTER_ID, fit_clusters


class km(Predicting):
    """Clustering by k-means, by default with the best silhouette: `oml.km(3).fit(customers)`."""

    title = "K-Means"
    clusters, taxonomy, centroids = detail("clusters"), detail("taxonomy"), detail("centroids")
    cluster_hists, rules = detail("cluster_hists"), detail("rules")
    silhouettes = detail("silhouettes")

    def __init__(
        self,
        n_clusters: int | None = None,
        model_name: str | None = None,
        model_owner: str | None = None,
        **params: Any,
    ) -> None:
        given = params if n_clusters is None else {"n_clusters": n_clusters, **params}
        Stored.__init__(self, "clustering", model_name, model_owner, given)

    def fit(  # type: ignore[override]
        self,
        x: Proxy,
        model_name: str | None = None,
        case_id: CaseId = None,
        ctx_settings: None = None,
        *,
        deploy: bool | None = None,
    ) -> Self:
        """Find the clusters: `clusters = oml.km(3).fit(customers, model_name="segments")`.

        Under a name that is in use, the fit replaces what SQL calls only with `deploy=True`.
        """
        refuse(ctx_settings=ctx_settings)
        if isinstance(model_name, Proxy):
            raise OptionError("Clustering has no target. Call fit(x) without y.")
        session = plan_of(x)[0].session
        read = read_settings("km", self._params).values()
        settings = {setting.native: value for setting, value in read if setting.native}
        schema = leases.creation_schema(session, self._schema)
        given = {"name": model_name, "schema": schema, "case_id": case_id, "deploy": deploy}
        options, lease = self._named(session, TrainOptions.parse({"target": "", **given}))

        def describe(features: list[Feature], rows: Floats, found: Clustering) -> dict[str, Any]:
            tables = cluster_tables(features, rows, found, settings)
            computed = {"CLUS_NUM_CLUSTERS": str(len(tables["clusters"]))}
            record = {"class": "km", "given": self._params, "computed": computed}
            return {**record, "tables": to_json(tables)}

        self._state = Fitted.of(session, fit_clusters(x, options, settings, describe), lease)
        return self

    @property
    def n_clusters(self) -> int | None:
        """As fitted or, before that, as asked for."""
        count = (self._state.record["computed"] if self._state else self._params).get(
            "CLUS_NUM_CLUSTERS"
        )
        return None if count is None else int(float(count))

    @property
    def leaf_cluster_counts(self) -> pd.DataFrame:
        """The number of rows in each cluster."""
        return self._table("clusters")[[CLUSTER_ID, "ROW_CNT"]].rename(columns={"ROW_CNT": "CNT"})

    @property
    def cluster_centers(self) -> pd.DataFrame:
        """By cluster, each column's mean or commonest level."""
        return wide_centroids(self._table("centroids"), self._scorer.predictor.features)

    def predict(
        self,
        x: Proxy,
        supplemental_cols: Proxy | None = None,
        proba: bool = False,
        topN_attrs: bool | int = False,
    ) -> DataFrame:
        """A lazy frame with CLUSTER_ID, and what the options add: `clusters.predict(customers)`."""
        rows, columns = plan_of(super().predict(x, supplemental_cols, proba, topN_attrs))
        (cluster,) = (column for column in columns if column.name == "PREDICTION")
        return _in_place_of_prediction(rows, columns, replace(cluster, name=CLUSTER_ID))

    def transform(self, x: Proxy, supplemental_cols: Proxy | None = None) -> DataFrame:
        """Each scaled row's CLUSTER_DISTANCE from its centroid: `clusters.transform(customers)`."""
        rows, columns, squared = self._squared_distance(x, supplemental_cols)
        distance = Column("CLUSTER_DISTANCE", raw(f"sqrt({squared})"), FLOAT8)
        return _in_place_of_prediction(rows, columns, distance)

    def score(self, x: Proxy) -> np.float64:  # type: ignore[override]
        """The negated sum of squared distances to the centroids: `clusters.score(customers)`."""
        rows, _, squared = self._squared_distance(x, None)
        (total,) = fetch_aggregates(rows, [f"sum({squared})"])
        if total is None:
            raise DataError("The frame has no rows, so there is nothing to score.")
        return np.float64(-total)

    def _squared_distance(
        self, x: Proxy, supplemental: Proxy | None
    ) -> tuple[Rows, Sequence[Column], str]:
        rows, columns = plan_of(self._scorer.predict(x, supplemental, False))
        # coalesce makes a function call of an expression, so that it is computed once a row.
        rows, shared = rows.with_lateral(f"coalesce({columns[-1].sql})")
        return rows, columns, squared_distance_sql(self._scorer.predictor, plan_of(x)[1], shared)


def _in_place_of_prediction(rows: Rows, columns: Sequence[Column], new: Column) -> DataFrame:
    if any(column.name == new.name for column in columns):
        raise OptionError(f"supplemental_cols has a column {new.name!r} too. Leave it out.")
    return DataFrame(rows, [new if column.name == "PREDICTION" else column for column in columns])
