"""A portable model as SQL, and scoring in bulk."""

from oml_pg.db.install import at_first_use
from oml_pg.db.session import Session


@at_first_use
def _upgrade_own_models(session: Session) -> None:
    # Imported late, since the pool's workers import this package and never need it.
    from oml_pg.scoring.upgrading import upgrade_own_models

    upgrade_own_models(session)
