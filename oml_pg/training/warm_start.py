"""Reads the winners of the version that `start_from` names."""

from oml_pg.catalog.versions import find_version
from oml_pg.db.session import Session
from oml_pg.options import TrainOptions
from oml_pg.search.warm_start import Winner


def earlier_winners(session: Session, schema: str, options: TrainOptions) -> list[Winner]:
    if options.name is None or options.start_from is None:
        return []
    version = find_version(session, options.name, options.start_from, schema)
    # A version that no search made has none.
    return list(version.summary.details.get("winners", ()))
