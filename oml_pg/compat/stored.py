"""What all of OML4Py's model classes share: settings, fitting, a name, and details."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from textwrap import fill
from typing import Any, ClassVar, Self

import pandas as pd

from oml_pg.algorithms.space import Settings
from oml_pg.catalog import versions
from oml_pg.compat.details.tables import Tables, Trained, from_json, to_json
from oml_pg.compat.inputs import class_weights, with_target
from oml_pg.compat.settings import TABLE, find_setting, read_settings, to_native, to_oracle
from oml_pg.dataset import Batch
from oml_pg.db import leases
from oml_pg.db.quoting import check_name
from oml_pg.db.session import Session, current_session
from oml_pg.errors import NotFoundError, OptionError
from oml_pg.features.selection import is_named_like_an_id
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.upload import push
from oml_pg.options import MAX_MODEL_NAME_BYTES, TrainOptions
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.queries import Scorer
from oml_pg.task import ANOMALY, TASKS
from oml_pg.training.fixed import fit_fixed
from oml_pg.training.progress import listener_for
from oml_pg.training.run import training_run

CaseId = str | Sequence[str] | None

ANOMALY_DETECTION = "anomaly_detection"
DEFAULT_METRICS = {"classification": "accuracy", "regression": "r2"}


def read_task(mining_function: object) -> str:
    task = str(mining_function).lower()
    if task == ANOMALY_DETECTION:
        raise OptionError(
            'Only oml.svm has ANOMALY_DETECTION. Use that, or oml.train(task="anomaly").'
        )
    if task not in DEFAULT_METRICS:
        raise OptionError(
            f"mining_function is 'classification' or 'regression', not {mining_function!r}."
        )
    return task


def detail(name: str) -> Any:
    return property(lambda model: model._detail(name), doc=f"The model's {name}, as a frame.")


@dataclass(frozen=True)
class Fitted:
    version: versions.Version
    scorer: Scorer
    lease: leases.Lease | None
    """Held while the model has no name."""
    pushed: dict[str, DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, session: Session, version: versions.Version, lease: leases.Lease | None) -> Self:
        return cls(version, versions.load_scorer(session, version, *filter(None, [lease])), lease)

    @property
    def record(self) -> dict[str, Any]:
        return dict(self.version.summary.details["model_class"])


class Stored:
    """Naming a model in `fit`, or later, keeps it. Naming it here loads it."""

    title: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings of the class, which the user's own override."""
    global_stats, attributes = detail("global_stats"), detail("attributes")

    def __init_subclass__(cls) -> None:
        """Lists a class's settings in its help, since OML4Py's signatures hide them."""
        stem = f"{cls.__name__}_"
        own = [one.name for one in TABLE if any(f"{a}_".startswith(stem) for a in one.algorithms)]
        if own and cls.__doc__:
            cls.__doc__ += "\n\n" + fill(f"Settings, in any case: {', '.join(own)}.", 96)

    def __init__(
        self,
        task: str | None,
        model_name: str | None,
        model_owner: str | None,
        params: Mapping[str, Any],
    ) -> None:
        self.mining_function = task
        self._schema = model_owner
        self._params: dict[str, Any] = {}
        self._state: Fitted | None = None
        if model_name is not None:
            self._load(model_name)
        self.set_params(**params)

    def _algorithm(self, params: Mapping[str, Any]) -> str:
        """The algorithm that these settings ask for."""
        return type(self).__name__

    def _measure(self, trained: Trained, /) -> Tables:
        """The details that need the training rows. They are saved with the version."""
        return {}

    def _derive(self, predictor: Predictor) -> Tables:
        """The details that the model alone gives."""
        return {}

    def set_params(self, **params: Any) -> Self:
        """Set options for the next fit. None resets one: `oml.gbm().set_params(num_trees=9)`."""
        algorithm = self._algorithm({**self._params, **params})
        read_settings(algorithm, params)
        changed = {find_setting(algorithm, name).name: value for name, value in params.items()}
        subjects = {find_setting(algorithm, name).subject for name in changed}
        kept = {
            name: value
            for name, value in self._params.items()
            if find_setting(algorithm, name).subject not in subjects
        }
        self._params = kept | {n: _as_text(v) for n, v in changed.items() if v is not None}
        return self

    def get_params(
        self, params: str | Sequence[str] | None = None, deep: bool = False
    ) -> dict[str, str]:
        """The settings as strings, with `deep` also the last fit's own: `fitted.get_params()`."""
        is_deep = deep or params is not None
        found = {
            **(self._state.record["computed"] if is_deep and self._state else {}),
            **self._params,
        }
        if params is None:
            return found
        algorithm = self._algorithm(self._params)
        asked = [params] if isinstance(params, str) else params
        names = [find_setting(algorithm, name).name for name in asked]
        return {name: found[name] for name in names if name in found}

    @property
    def settings(self) -> dict[str, str]:
        """The settings that were given, and those that the last fit chose."""
        return self.get_params(deep=True)

    def _fit(
        self,
        x: Proxy,
        y: Proxy | str,
        model_name: str | None,
        case_id: CaseId,
        parallel: int | None,
        metric: str | None,
        by_class: object = None,
        as_priors: bool = False,
        **more: object,
    ) -> Self:
        """`more` are further options of `oml.train`."""
        frame, target = with_target(x, y)
        session, algorithm = plan_of(frame)[0].session, self._algorithm(self._params)
        given = {**self.defaults, **self._params}
        weight = given.pop("ODMS_ROW_WEIGHT_COLUMN_NAME", None)
        options = TrainOptions.parse(
            {
                "target": target,
                "name": model_name,
                "schema": leases.creation_schema(session, self._schema),
                "case_id": case_id,
                "task": self.mining_function,
                "metric": metric or DEFAULT_METRICS.get(self.mining_function or ""),
                "algorithms": algorithm,
                "parallel": parallel,
                "weight": weight,
                "threshold": None if more.get("costs") else "auto",
                "time_column": False,
                "group_column": False,
                # The caller chose these columns, so only a name can mark one as an id.
                "keep": [n for n in frame.columns if n == target or not is_named_like_an_id(n)],
                **more,
            }
        )
        options, lease = self._named(session, options)
        with training_run(frame, options, listener_for(False)) as training:
            prepared, shape = training.prepared, training.context.dataset.shape
            native: Settings = to_native(algorithm, given, shape)
            if by_class is not None:
                native = {**native, "class_weights": class_weights(by_class, prepared, as_priors)}

            def describe(predictor: Predictor, rows: Batch) -> dict[str, Any]:
                return {
                    "class": type(self).__name__,
                    "given": self._params,
                    "computed": {n: str(v) for n, v in to_oracle(algorithm, native, shape).items()},
                    "tables": to_json(self._measure(Trained(predictor, rows, native, prepared))),
                }

            version, decision = fit_fixed(training, native, describe)
        return self._keep(session, version, decision, lease)

    def _keep(
        self, session: Session, version: versions.Version, decision: str, lease: leases.Lease | None
    ) -> Self:
        self._state = Fitted.of(session, version, lease)
        if not versions.is_deployed(session, version):
            warnings.warn(
                f"The name {version.model!r} was in use, so this is its version {version.number}, "
                f"and SQL still calls an earlier one. {decision} "
                "To replace the model, drop it first with oml.drop(model=...).",
                stacklevel=4,
            )
        return self

    @staticmethod
    def _named(session: Session, options: TrainOptions) -> tuple[TrainOptions, leases.Lease | None]:
        """A model without a name gets one for as long as the lease is held."""
        if options.name is not None:
            return options, None
        name, lease = leases.lease_scratch_name(session, "model", str(options.schema))
        return replace(options, name=name), lease

    def _load(self, name: str) -> None:
        check_name(name)
        session = current_session()
        version = versions.find_version(session, name, None, self._schema)
        maker = version.summary.details.get("model_class", {}).get("class")
        if maker != type(self).__name__:
            call = f"oml.{maker}(model_name={name!r}) or " if maker else ""
            raise OptionError(
                f"{name!r} was not made by oml.{type(self).__name__}. Use {call}oml.load({name!r})."
            )
        self._state = Fitted.of(session, version, None)
        self._params = dict(self._state.record["given"])
        task = ANOMALY_DETECTION if version.summary.task == ANOMALY.name else version.summary.task
        self.mining_function = self.mining_function and task

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise OptionError("The model is not fitted yet. Call fit(x, y) first.")
        return self._state

    @property
    def model_name(self) -> str | None:
        """None while the model is unnamed. Assign a name to keep it."""
        return self._state.version.model if self._state and not self._state.lease else None

    @model_name.setter
    def model_name(self, name: str) -> None:
        check_name(name, MAX_MODEL_NAME_BYTES)
        fitted = self._fitted
        if name != fitted.version.model:
            version = versions.rename_model(fitted.scorer.session, fitted.version, name)
            self._state = replace(fitted, version=version, lease=None)
            if fitted.lease:
                leases.release(fitted.scorer.session, fitted.lease)

    @property
    def model_owner(self) -> str | None:
        """The schema of a named model."""
        return self._fitted.version.schema if self.model_name else None

    def _tables(self) -> Tables:
        fitted = self._fitted
        summary = fitted.version.summary
        statistics: dict[str, Any] = {"NUM_ROWS": summary.details["rows"]["fitted"]}
        if self.mining_function:
            statistics[f"{summary.score_source}_{summary.metric}".upper()] = summary.score
        values = pd.array(list(statistics.values()), float)
        return {
            "global_stats": pd.DataFrame(
                {"attribute name": [*statistics], "attribute value": values}
            ),
            "attributes": pd.DataFrame({"ATTRIBUTE_NAME": sorted(fitted.scorer.predictor.columns)}),
            **from_json(fitted.record["tables"]),
            **self._derive(fitted.scorer.predictor),
        }

    def _table(self, name: str) -> pd.DataFrame:
        if (table := self._tables().get(name)) is None:
            raise NotFoundError(
                f"This model has no {name}. oml.mlx.GlobalFeatureImportance explains any model."
            )
        return table

    def _detail(self, name: str) -> DataFrame:
        pushed = self._fitted.pushed
        if name not in pushed:
            pushed[name] = push(self._table(name))
        return pushed[name]

    def __repr__(self) -> str:
        named = {"Model Name": self.model_name, "Model Owner": self.model_owner}
        lines = {**(named if self.model_name else {}), "Algorithm Name": self.title}
        lines["Mining Function"] = (self.mining_function or "attribute_importance").upper()
        sections = {"Settings": _listed(self._params)}
        if self._state:
            summary, tables = self._state.version.summary, self._tables()
            if TASKS[summary.task].has_target:
                lines["Target"] = summary.target
                if (positive := self._state.scorer.predictor.target.positive) is not None:
                    lines["Positive Class"] = positive
            computed = self._state.record["computed"]
            sections |= {
                "Computed Settings": _listed(
                    {n: computed[n] for n in computed.keys() - self._params}
                ),
                "Global Statistics": _shown(tables.pop("global_stats")),
                "Attributes": "\n".join(tables.pop("attributes")["ATTRIBUTE_NAME"]),
                "Left Out": _listed(dict(summary.details["left_out"])),
                "Partition": "NO",
                **{name.replace("_", " ").title(): _shown(one) for name, one in tables.items()},
            }
        parts = [f"{title}: {value}" for title, value in lines.items()]
        return "\n\n".join([*parts, *(f"{title}:\n{text}" for title, text in sections.items())])


def _as_text(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _listed(values: Mapping[str, str]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in sorted(values.items())) or "none"


def _shown(table: pd.DataFrame) -> str:
    return table.to_string(index=False, max_rows=40, max_colwidth=60)
