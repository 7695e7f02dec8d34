"""OML4Py's exponential smoothing class, on `oml.forecast`."""

import warnings
from typing import Any, Self, cast

import pandas as pd

from oml_pg.api.forecasts import ForecastModel, forecast
from oml_pg.api.managing import load
from oml_pg.catalog import versions
from oml_pg.compat.inputs import with_target
from oml_pg.db import leases
from oml_pg.errors import OptionError, suggest
from oml_pg.forecasting.fitted import fitted_and_forecast
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.upload import push
from oml_pg.training.forecast import read_for, source_frame

_MODELS = {
    "SIMPLE": ("none", "none"),
    "SIMPLE_MULT": ("none", "none"),
    "HOLT": ("linear", "none"),
    "HOLT_DMP": ("damped", "none"),
    "MUL_TRND": ("linear", "none"),
    "MULTRD_DMP": ("damped", "none"),
    "SEAS_ADD": ("none", "additive"),
    "SEAS_MUL": ("none", "multiplicative"),
    "HW": ("linear", "multiplicative"),
    "HW_DMP": ("damped", "multiplicative"),
    "HW_ADDSEA": ("linear", "additive"),
    "DHW_ADDSEA": ("damped", "additive"),
    "HWMT": ("linear", "multiplicative"),
    "HWMT_DMP": ("damped", "multiplicative"),
}
_INTERVALS = ("year", "month", "week", "day", "hour", "minute", "second")
_CHOICES: dict[str, dict[str, dict[str, Any]]] = {
    "EXSM_MODEL": {f"EXSM_{k}": {"trend": t, "seasonality": s} for k, (t, s) in _MODELS.items()},
    "EXSM_INTERVAL": {
        f"EXSM_INTERVAL_{name.upper()}": {"frequency": unit}
        for name, unit in [
            *zip(_INTERVALS, _INTERVALS, strict=True),
            ("qtr", "quarter"),
            ("min", "minute"),
            ("sec", "second"),
        ]
    },
    "EXSM_ACCUMULATE": {
        "EXSM_ACCU_TOTAL": {"aggregate": "sum"},
        "EXSM_ACCU_AVG": {"aggregate": "mean"},
    },
    "EXSM_SETMISSING": {"0": {"gaps": "zero"}}
    | {
        f"EXSM_MISS_{how}": {}
        for how in ("AUTO", "PREV", "NEXT", "AVG", "MEDIAN", "MIN", "MAX", "FIRST", "LAST")
    },
    "EXSM_OPT_CRITERION": {
        f"EXSM_OPT_CRIT_{how}": {} for how in ("LIK", "MSE", "AMSE", "SIG", "MAE")
    },
}
_NUMBERS = {
    "EXSM_SEASONALITY": ("seasons", int),
    "EXSM_PREDICTION_STEP": ("horizon", int),
    "EXSM_CONFIDENCE_LEVEL": ("level", float),
}
_DIFFERENCES = {
    (
        "EXSM_SIMPLE_MULT",
        "EXSM_MUL_TRND",
        "EXSM_MULTRD_DMP",
        "EXSM_HWMT",
        "EXSM_HWMT_DMP",
    ): "trends and errors are always additive",
    tuple(
        {*_CHOICES["EXSM_SETMISSING"]} - {"0", "EXSM_MISS_AUTO"}
    ): "a missing period takes its own forecast",
    ("EXSM_OPT_CRIT_AMSE", "EXSM_OPT_CRIT_MAE"): "the fit minimises the squared error of one step",
}


def _options(name: str, value: str) -> dict[str, Any]:
    """A setting as keywords of `oml.forecast`."""
    if name in _CHOICES:
        if value not in _CHOICES[name]:
            raise OptionError(f"{name} cannot be {value!r} here.", suggest(value, _CHOICES[name]))
        return _CHOICES[name][value]
    if name not in _NUMBERS:
        raise OptionError(
            f"oml.esm has no setting {name!r}.", suggest(name, [*_CHOICES, *_NUMBERS])
        )
    option, kind = _NUMBERS[name]
    try:
        return {option: kind(value)}
    except ValueError:
        raise OptionError(f"{name} takes a number, not {value!r}.") from None


class esm:
    """Exponential smoothing of one series: `oml.esm(EXSM_PREDICTION_STEP=4)`.

    Settings, in any case: EXSM_MODEL, EXSM_SEASONALITY, EXSM_INTERVAL, EXSM_ACCUMULATE,
    EXSM_SETMISSING, EXSM_PREDICTION_STEP, EXSM_CONFIDENCE_LEVEL, EXSM_OPT_CRITERION.
    """

    def __init__(
        self, model_name: str | None = None, model_owner: str | None = None, **params: Any
    ) -> None:
        self._schema, self._params = model_owner, dict[str, str]()
        self._model: ForecastModel | None = None
        self._rows: Proxy | None = None
        self._lease: leases.Lease | None = None
        if model_name is not None:
            model = load(model_name, schema=model_owner)
            if not (isinstance(model, ForecastModel) and model.algorithm == "ets"):
                raise OptionError(
                    f"{model_name!r} was not made by oml.esm. Use oml.load({model_name!r})."
                )
            self._model = model
        self.set_params(**params)

    def set_params(self, **params: Any) -> Self:
        """Set options, where None resets one: `oml.esm().set_params(exsm_seasonality=4)`."""
        for name, given in ((name.upper(), given) for name, given in params.items()):
            if given is None:
                self._params.pop(name, None)
                continue
            _options(name, value := str(given).upper())
            self._params[name] = value
            for difference in (said for values, said in _DIFFERENCES.items() if value in values):
                warnings.warn(f"{value} is approximated: here {difference}.", stacklevel=2)
        return self

    def get_params(self, params: Any = None, deep: bool = False) -> dict[str, str]:
        """The settings as strings: `oml.esm(exsm_seasonality=4).get_params()`."""
        asked = [params] if isinstance(params, str) else params or self._params
        return {
            name.upper(): self._params[name.upper()]
            for name in asked
            if name.upper() in self._params
        }

    @property
    def settings(self) -> dict[str, str]:
        """The settings that were given."""
        return self.get_params()

    @property
    def _keywords(self) -> dict[str, Any]:
        given = {k: v for pair in self._params.items() for k, v in _options(*pair).items()}
        # As in Oracle, an interval adds its rows up unless told otherwise.
        return {
            "horizon": 1,
            "level": 0.95,
            "aggregate": "sum" if "frequency" in given else None,
        } | given

    def fit(self, x: Proxy, time_seq: Proxy | str, model_name: str | None = None) -> Self:
        """Fit the one column of `x` that is not the time.

        Examples:
            >>> oml.esm().fit(sales[["day", "units"]], time_seq="day").prediction
        """
        frame, time = with_target(x, time_seq)
        if len(others := [name for name in frame.columns if name != time]) != 1:
            raise OptionError(f"x must have one column beside the time, and it has {len(others)}.")
        session, options, lease = plan_of(frame)[0].session, self._keywords, None
        del options["level"]
        schema = leases.creation_schema(session, self._schema)
        if model_name is None:
            model_name, lease = leases.lease_scratch_name(session, "model", schema)
        options |= {"name": model_name, "schema": schema, "algorithms": "ets", "metric": "rmsse"}
        self._model = forecast(frame, others[0], time_column=time, progress=False, **options)
        self._rows, self._lease = frame, lease
        return self

    @property
    def _fitted(self) -> ForecastModel:
        if self._model is None:
            raise OptionError("The model is not fitted yet. Call fit(x, time_seq) first.")
        return self._model

    @property
    def prediction(self) -> DataFrame:
        """TIME_SEQ, VALUE and PREDICTION for each period, and LOWER and UPPER for coming ones."""
        session, version = self._fitted._session, self._fitted._version
        frame = source_frame(session, version) if self._rows is None else self._rows
        found = fitted_and_forecast(*read_for(session, version, frame), self._keywords["level"])
        found.columns = pd.Index(["TIME_SEQ", "VALUE", "PREDICTION", "LOWER", "UPPER"])
        return cast(DataFrame, push(found))

    @property
    def global_stats(self) -> DataFrame:
        """The number of rows, and the errors in the last backtest."""
        return cast(DataFrame, push(self._statistics()))

    def _statistics(self) -> pd.DataFrame:
        model = self._fitted
        values = {"NUM_ROWS": float(model.rows["labelled"])}
        values |= {
            name.upper(): value for name, value in model.metrics.items() if name != model.metric
        }
        return pd.DataFrame({"attribute name": [*values], "attribute value": [*values.values()]})

    @property
    def model_name(self) -> str | None:
        """None while the model is unnamed. Assign a name to keep it."""
        return self._model.name if self._model and not self._lease else None

    @model_name.setter
    def model_name(self, name: str) -> None:
        session = self._fitted._session
        self._model = ForecastModel(
            session, versions.rename_model(session, self._fitted._version, name)
        )
        if self._lease:
            leases.release(session, self._lease)
        self._lease = None

    def __repr__(self) -> str:
        settings = "\n".join(f"{name}: {value}" for name, value in sorted(self._params.items()))
        parts = ["Algorithm Name: Exponential Smoothing", "Mining Function: TIME_SERIES"]
        parts.append(f"Settings:\n{settings or 'none'}")
        if self._model:
            parts.insert(2, f"Target: {self._model.target}")
            parts.append(f"Global Statistics:\n{self._statistics().to_string(index=False)}")
        return "\n\n".join(parts)
