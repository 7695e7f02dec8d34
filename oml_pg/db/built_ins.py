"""Gives the catalog's SQL the names that Python defines: of tasks, metrics and algorithms."""

import json

from oml_pg.built_in_algorithms import BUILT_IN, MONOTONE
from oml_pg.db.quoting import literal
from oml_pg.metrics.table import METRICS, metric_names
from oml_pg.task import TASKS, TRAINED_TASKS

_CHOICES = {"task": [*TRAINED_TASKS], "metric": [*METRICS], "algorithm": [*BUILT_IN]}
_CHOICES |= {"monotone": [*MONOTONE]}
_TASKS = {name: vars(task) | {"metrics": metric_names(task)} for name, task in TASKS.items()}
_JSON = literal(json.dumps({"choices": _CHOICES, "tasks": _TASKS})) + "::pg_catalog.jsonb"

DEFINE_BUILT_INS = f"""CREATE OR REPLACE FUNCTION oml.built_ins() RETURNS jsonb
LANGUAGE sql STABLE AS {literal(f"SELECT {_JSON}")};"""
# Only the owner can replace it. Another role's worker adds its algorithms to oml.workers.
CAN_ADD_BUILT_INS = f"""
    SELECT NOT oml.built_ins() @> {_JSON} AND pg_has_role(proowner, 'USAGE')
           AND NOT current_setting('transaction_read_only')::boolean
    FROM pg_catalog.pg_proc WHERE oid = 'oml.built_ins'::regproc
"""
