"""A fitted model class's report, as a file and in a notebook."""

import os
from html import escape
from pathlib import Path

from oml_pg.api.models import Model
from oml_pg.compat.stored import Stored


class Reporting(Stored):
    @property
    def _model(self) -> Model:
        return Model(self._fitted.scorer.session, self._fitted.version)

    def report(self, path: str | os.PathLike[str] | None = None) -> str | Path:
        """Write one self-contained HTML page and give its path. Without a path, give the HTML."""
        return self._model.report(path)

    def _repr_html_(self) -> str | None:
        """With the details that OML4Py shows. None, before a fit, has a notebook show the text."""
        if self._state is None:
            return None
        return f"{self._model._repr_html_()}<pre>{escape(repr(self))}</pre>"
