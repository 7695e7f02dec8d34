"""The paths under which OML4Py keeps its classes, such as `oml.core.string.String`."""

from oml_pg.core.boolean import Boolean
from oml_pg.core.bytes import Bytes
from oml_pg.core.datetime import Datetime
from oml_pg.core.float import Float
from oml_pg.core.frame import DataFrame
from oml_pg.core.integer import Integer
from oml_pg.core.string import String
from oml_pg.core.timedelta import Timedelta

__all__ = ["Boolean", "Bytes", "DataFrame", "Datetime", "Float", "Integer", "String", "Timedelta"]
