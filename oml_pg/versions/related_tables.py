"""An imported model's related tables, in a database that may keep them in other schemas."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from oml_pg.db.quoting import check_name, identifier
from oml_pg.db.session import Session
from oml_pg.errors import DataError, Message, OptionError, invalid_option, suggest
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.scoring.predictor import Predictor

_NAMESAKES = """
    SELECT name, schema, ARRAY(
        SELECT nspname::text FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace n
        ON n.oid = relnamespace WHERE relname = name AND relkind IN ('r', 'p', 'v', 'm', 'f')
        ORDER BY 1)
    FROM unnest(%s::text[], %s::text[]) AS needed (schema, name)
"""


def require_schemas(predictor: Predictor, moves: object) -> Mapping[str, str]:
    """`moves` gives the schema in this database for each one of the exporting database."""
    if moves is None:
        return {}
    if not isinstance(moves, Mapping):
        raise invalid_option(
            "related_schemas", f"takes pairs such as {{'dev': 'shop'}}, not {moves!r}"
        )
    known = sorted({schema for schema, _ in predictor.related.tables}) if predictor.related else []
    for old, new in moves.items():
        check_name(new)
        if old not in known:
            cause = f"The model reads no related table in a schema {old!r}."
            raise OptionError(cause, suggest(old, known) if known else "", "related_schemas")
    return moves


def in_schemas(stored: Any, moves: Mapping[str, str]) -> Any:
    """JSON whose tables and types are in the other schemas."""
    if isinstance(stored, list):
        return [in_schemas(part, moves) for part in stored]
    if not isinstance(stored, dict):
        return stored
    moved = {key: in_schemas(part, moves) for key, part in stored.items()}
    if isinstance(schema := stored.get("schema"), str):
        moved["schema"] = moves.get(schema, schema)
    return moved


def reading_from(predictor: Predictor, moves: Mapping[str, str]) -> Predictor:
    if not (moves and predictor.related):
        return predictor
    moved = in_schemas(predictor.related.to_json(), moves)
    return replace(predictor, related=RelatedFeatures.from_json(moved))


def require_present(session: Session, predictor: Predictor) -> None:
    """Names all tables that are absent. Saving the version goes on to check their columns."""
    tables = list(predictor.related.tables) if predictor.related else []
    found = session.query(_NAMESAKES, [[s for s, _ in tables], [name for _, name in tables]])
    if absent := [(schema, name, others) for name, schema, others in found if schema not in others]:
        listed = ", ".join(identifier(schema, name) for schema, name, _ in absent)
        moves = {schema: others[0] for schema, _, others in absent if others}
        remedy = Message(
            "Create them, or name the schemas that have them with {related_schemas=}.",
            related_schemas=moves or None,
        )
        raise DataError(
            f"The model reads related tables that this database lacks: {listed}.", remedy
        )
