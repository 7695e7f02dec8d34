"""SQL for a value as a number, as text and as a hash, whatever the session's settings."""

from collections.abc import Sequence

from oml_pg.db.quoting import literal
from oml_pg.frame.types import MOMENTS, Kind

Value = tuple[str, Kind]
"""A SQL expression and the kind of its type."""


def as_number(value: str, kind: Kind) -> str:
    """float8. Dates and timestamps give seconds since 1970, in UTC where they have a zone."""
    if kind is Kind.BOOLEAN:
        return f"({value})::integer::pg_catalog.float8"
    if kind in MOMENTS:
        return f"pg_catalog.date_part('epoch', {value})"
    if kind is Kind.DECIMAL:
        # The cast raises an error outside float8's range.
        return (
            f"CASE WHEN {value} BETWEEN -1e-300 AND 1e-300 THEN 0"
            f" WHEN {value} BETWEEN -1e300 AND 1e300 THEN ({value})::pg_catalog.float8 END"
        )
    return f"({value})::pg_catalog.float8"


def as_text(value: str, kind: Kind) -> str:
    """Text in the C collation. Equal numbers give equal text."""
    if kind in (Kind.FLOAT, Kind.DECIMAL):
        value = f"pg_catalog.trim_scale(({value})::numeric)"
    return f'(({value})::pg_catalog.text COLLATE pg_catalog."C")'


def key_text(values: Sequence[Value]) -> str:
    """Text that is equal for rows with equal values, and never NULL.

    The typed hash functions would not do as keys: the one for bigint folds its halves together,
    the one for numeric ignores the sign, and the one for enums depends on OIDs.
    """
    # Hashing floats as bits is several times faster than printing them.
    numbers = [as_number(*value) for value in values if value[1] in {Kind.FLOAT, *MOMENTS}]
    texts = [as_text(*value) for value in values if value[1] not in {Kind.FLOAT, *MOMENTS}]
    if len(texts) == 1 and not numbers:
        return f"coalesce({texts[0]}, '')"
    hashes = [
        f"pg_catalog.hash_array_extended(ARRAY[{', '.join(group)}], 0)::text"
        for group in (numbers, texts)
        if group
    ]
    return f"({' || '.join(hashes)})"


def seeded_hash(key: str, purpose: str, seed: int = 0) -> str:
    """A uniform bigint. Hashes for different purposes are independent, even under one seed."""
    salt = int.from_bytes(purpose.encode()[:3]) << 32 | seed % 2**32
    return f'pg_catalog.hashtextextended({key} COLLATE pg_catalog."C", {literal(salt)})'


def hash_quantile(share: float) -> int:
    """The value below which `share` of all hashes lie."""
    return min(int(share * 2**64) - 2**63, 2**63 - 1)
