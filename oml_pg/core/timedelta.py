from oml_pg.frame.typed import Timedelta

__all__ = ["Timedelta"]
