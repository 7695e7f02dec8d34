"""Hands training or bulk scoring of a frame to the workers."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from typing import Any

from oml_pg.catalog.jobs import call
from oml_pg.db.leases import creation_schema
from oml_pg.db.quoting import check_name
from oml_pg.errors import OptionError
from oml_pg.forecast_options import ForecastOptions
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.relations import split_name
from oml_pg.frame.serialization import FrameSpec, spec_of
from oml_pg.options import TrainOptions, require_count
from oml_pg.outcomes.definition import Outcome
from oml_pg.sampling.time_split import plain_gap
from oml_pg.search.space_checks import checked_space
from oml_pg.signatures import require_known
from oml_pg.training.run import name_stem


def queue_training(frame: Proxy, given: dict[str, Any]) -> int:
    rows = plan_of(frame)[0]
    options = TrainOptions.parse(given).located(rows)
    session, named = rows.session, options.read_beside(rows.source_columns)
    schema, reads = creation_schema(session, options.schema), _spec(frame, named)
    routine = "oml.queue_training(%s, %s, %s, %s)"
    return int(call(session, routine, schema, options.name, reads, asdict(options)))


def queue_forecast(frame: Proxy, options: ForecastOptions) -> int:
    rows = plan_of(frame)[0]
    session, schema = rows.session, creation_schema(rows.session, options.schema)
    stem = name_stem(rows, options.target)
    name = options.name or call(session, "oml.free_model_name(%s, %s)", schema, stem)
    routine = "oml.queue_training(%s, %s, %s, %s)"
    return int(call(session, routine, schema, name, _spec(frame, ()), asdict(options)))


def queue_scoring(
    model: str, model_schema: str | None, frame: Proxy, options: dict[str, Any]
) -> int:
    require_count("parallel", options["parallel"])
    session, case_id = plan_of(frame)[0].session, options["case_id"] or ()
    schema, table = split_name(session, options["schema"], options["table"])
    check_name(table)
    reads = _spec(frame, [case_id] if isinstance(case_id, str) else case_id)
    options = options | {"schema": creation_schema(session, schema), "table": table}
    routine = "oml.queue_scoring(oml.own_model(%s, %s), %s, %s)"
    return int(call(session, routine, model, model_schema, reads, options))


def changed_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Some of the options of `oml.train` as JSON. The catalog checks them, with the rest."""
    require_known(given.keys() - ForecastOptions.__dataclass_fields__.keys(), TrainOptions)
    plain: dict[str, Callable[[Any], Any]] = {"space": checked_space, "time_gap": plain_gap}
    plain["outcome"] = lambda outcome: Outcome.parse(outcome).to_json()
    return {k: plain[k](v) if k in plain and v is not None else v for k, v in given.items()}


def _spec(frame: Proxy, named: Collection[str]) -> FrameSpec:
    if (spec := spec_of(frame, named)) is None:
        raise OptionError(
            "The frame reads something that ends with this process, such as a pushed table, and a "
            "job may outlast it. Store the rows with oml.create or materialize first."
        )
    return spec
