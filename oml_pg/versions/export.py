"""One version as a file. The file holds data only: an import writes every function anew.

It is a safetensors file of bytes: `json` with the format, the name, the summary and the options of
training, a model's blob for each stage, and `sha256` over all of these.
"""

import hashlib
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from oml_pg.catalog import versions
from oml_pg.catalog.runs import running
from oml_pg.catalog.versions import Summary, Version
from oml_pg.db.install import require_catalog
from oml_pg.db.leases import creation_schema
from oml_pg.db.quoting import check_name
from oml_pg.db.session import Session
from oml_pg.errors import FormatError, Message, MismatchError, OptionError
from oml_pg.model.graph import evaluate
from oml_pg.scoring.predictor import Predictor
from oml_pg.task import FORECAST, TASKS
from oml_pg.versions.forecast_files import exported_parts, imported_forecaster
from oml_pg.versions.forecasts import save_forecaster
from oml_pg.versions.related_tables import (
    in_schemas,
    reading_from,
    require_present,
    require_schemas,
)
from oml_pg.versions.save import NewVersion, not_compared, save_version

FORMAT = 1
_STAGES = ("final", "before_refit")
_NAMING_TABLES = {"outcome", "related"}
_MAX_BYTES = 2**30  # PostgreSQL stores no larger value.
_OPTIONS = """
    SELECT coalesce((SELECT options - '{name,schema,deploy,start_from,parallel}'::text[]
                     FROM oml.jobs WHERE (id, owner) = (%s, %s::oid)), '{}')
"""
_SIGNS_OF_DAMAGE = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    RecursionError,
)


def export_version(session: Session, version: Version, path: Path, may_replace: bool) -> None:
    with session.connection() as connection:
        if TASKS[version.summary.task].scores_rows:
            blobs = {s: versions.load_predictor(connection, version, s).to_blob() for s in _STAGES}
        else:
            blobs = exported_parts(connection, version)
    if blobs["before_refit"] == blobs["final"]:
        del blobs["before_refit"]
    document = {"model": version.model, "version": version.number, **asdict(version.summary)}
    # Hashes of the rows mean nothing to another database, and could confirm a guess at a row.
    document["details"].pop("cases", None)
    document["details"].pop("series", None)
    # With these, a retraining in the new database splits and weighs its rows as this one did.
    ((document["options"],),) = session.query(_OPTIONS, [version.job_id, version.owner])
    labels = document["details"].get("outcome", {})
    for outcome in filter(None, [document["options"].get("outcome"), labels.get("definition")]):
        if outcome.get("query"):
            outcome["query"] = ""  # Whoever imports the file would run it.
    if path.exists() and not may_replace:
        remedy = Message("Choose another name, or pass {replace=True}.")
        raise OptionError(f"{path} exists already.", remedy)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        # Only for its owner, because levels and other parameters come from rows.
        draft.touch(0o600)
        draft.write_bytes(pack({"format": FORMAT, **document}, blobs))
        draft.replace(path)
    except OSError as error:
        raise OptionError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        if draft.exists():
            draft.unlink()


def pack(document: dict[str, Any], blobs: dict[str, bytes]) -> bytes:
    parts = {"json": json.dumps(document).encode(), **blobs}
    parts["sha256"] = _digest(parts)
    return safetensors.numpy.save({k: np.frombuffer(v, np.uint8) for k, v in parts.items()})


def unpack(path: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise FormatError(f"{path} is larger than 1 GB, so it is no exported model.")
        parts = {k: v.tobytes() for k, v in safetensors.numpy.load(path.read_bytes()).items()}
        if parts.pop("sha256") != _digest(parts):
            raise FormatError(f"{path} is damaged: its checksum is wrong. Export it again.")
        document = json.loads(parts.pop("json"))
        found = document.pop("format")
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from error
    except (SafetensorError, *_SIGNS_OF_DAMAGE) as error:
        raise FormatError(f"{path} is damaged, or is no exported model: {error!r}.") from error
    if found != FORMAT:
        raise FormatError(
            f"{path} has format {found!r} and this oml_pg reads {FORMAT}. Install a newer oml_pg."
        )
    return document, parts


def _digest(parts: dict[str, bytes]) -> bytes:
    return hashlib.sha256(b"".join(parts[name] for name in sorted(parts))).digest()


def import_version(
    session: Session,
    path: Path,
    name: str | None,
    schema: str | None,
    deploy: bool | None,
    related_schemas: object = None,
) -> Version:
    """Adds a version. It replaces a deployed one only with `deploy=True`."""
    # Pydantic is slow to import.
    from oml_pg.versions.import_checks import check_contents, check_types, made_up_rows

    if not isinstance(deploy, bool | None):
        raise OptionError(f"deploy must be True, False or None, not {deploy!r}.")
    document, blobs = unpack(path)
    if document.get("task") == FORECAST.name:
        return _import_forecaster(session, path, document, blobs, name, schema, deploy)
    try:
        final = Predictor.from_blob(blobs["final"])
        before_refit = Predictor.from_blob(blobs.get("before_refit", blobs["final"]))
        check_contents(document, final, before_refit)
        origin: Any = {key: document.pop(key) for key in ("model", "version")}
        options = {**document.pop("options"), "deploy": deploy}
        summary = Summary(**document)
        probes = made_up_rows(final, summary)
        outputs = evaluate(final.graph, probes)
    except _SIGNS_OF_DAMAGE as error:
        raise FormatError(f"{path} is damaged: {str(error).rstrip('.')}.") from error

    moves = require_schemas(final, related_schemas)
    final, before_refit = reading_from(final, moves), reading_from(before_refit, moves)
    options |= {key: in_schemas(options[key], moves) for key in options.keys() & _NAMING_TABLES}
    if "outcome" in summary.details:
        summary.details["outcome"] = in_schemas(summary.details["outcome"], moves)
    schema, name = _place(session, schema, origin["model"] if name is None else name)
    require_present(session, final)
    check_types(session, final)
    summary.details["imported"] = origin
    challenge = not_compared("It was imported, with no rows to compare it with")
    new = NewVersion(summary, final, before_refit, probes, outputs, challenge)
    with running(session, "import", schema, name, path.name, options) as run:
        try:
            return save_version(run, new, deploy)[0]
        except MismatchError as error:
            raise FormatError(f"{path} holds a model that does not work. {error}") from error


def _import_forecaster(
    session: Session,
    path: Path,
    document: dict[str, Any],
    parts: dict[str, bytes],
    name: str | None,
    schema: str | None,
    deploy: bool | None,
) -> Version:
    from oml_pg.versions.import_checks import require_types

    try:
        new = imported_forecaster(document, parts)
    except (SafetensorError, *_SIGNS_OF_DAMAGE) as error:
        raise FormatError(f"{path} is damaged: {str(error).rstrip('.')}.") from error
    schema, name = _place(session, schema, document["model"] if name is None else name)
    require_types(session, {its_type for _, its_type in new.final.layout.series})
    new.summary.details["imported"] = {"model": document["model"], "version": document["version"]}
    options = document["options"] | {"task": FORECAST.name, "deploy": deploy}
    with running(session, "import", schema, name, path.name, options) as run:
        return save_forecaster(run, new, deploy)[0]


def _place(session: Session, schema: str | None, name: str) -> tuple[str, str]:
    check_name(name)
    require_catalog(session)
    schema = creation_schema(session, schema)
    session.query("SELECT oml.check_model_name(%s, %s)", [schema, name])
    return schema, name
