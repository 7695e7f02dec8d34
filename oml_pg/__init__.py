"""AutoML for PostgreSQL: from a table to a model that scores in SQL.

import oml_pg as oml

oml.connect("postgresql://me@host/shop")
model = oml.train(oml.sync(table="customers"), target="churned", name="churn")
"""

from importlib import import_module
from importlib.util import find_spec

import lazy_loader

__version__ = "0.2.0"

# Pool workers import this package too, and need none of the names in __init__.pyi.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name):
    if name in __all__:
        return _load(name)
    if name.startswith("_") or find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # That module names the alternatives to what is left out.
    return getattr(import_module(f"{__name__}.core.methods"), name)
