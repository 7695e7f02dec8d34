"""OML4Py's module-level calls that concern neither a frame nor a model."""

import sys

from oml_pg.db.session import cursor
from oml_pg.errors import AbsentError

__all__ = ["cursor", "dir"]


def dir() -> list[str]:
    """List the caller's variables that hold proxies, models or other oml objects: `oml.dir()`."""
    caller = sys._getframe(1)
    return sorted(
        name
        for name, value in {**caller.f_globals, **caller.f_locals}.items()
        # Notebooks keep every shown result under a name such as _3.
        if not name.startswith("_") and type(value).__module__.startswith("oml_pg.")
    )


_EMBEDDED = ("do_eval", "table_apply", "row_apply", "group_apply", "index_apply", "script")
_ALTERNATIVES = {
    "ds": "There is no datastore. Keep a frame with frame.materialize(table=...) and get it back "
    "with oml.sync(table=...). Keep a model by naming it, and get it back with oml.load(name).",
    "xgb": "oml.gbm(mining_function, num_trees=, num_leaves=, learning_rate=, max_depth=) fits "
    "boosted trees.",
    "em": "Cluster with oml.km, or with scikit-learn's GaussianMixture on x.pull().",
    "ar": "Count the pairs of items with a self-join in SQL, or use mlxtend on x.pull().",
    "svd": "Use scikit-learn's TruncatedSVD or PCA on x.pull().",
    "nmf": "Use scikit-learn's NMF on x.pull().",
    "esa": "oml.train reads a text column's words itself. For topics, use a library on x.pull().",
    **dict.fromkeys(_EMBEDDED, "Python does not run in the server. Call the function on x.pull()."),
    **dict.fromkeys(("grant", "revoke"), "Use SQL's GRANT and REVOKE."),
}


def __getattr__(name: str) -> object:
    if name in _ALTERNATIVES:
        raise AbsentError(f"oml.{name} is left out. {_ALTERNATIVES[name]}")
    raise AttributeError(f"module 'oml_pg' has no attribute {name!r}")
