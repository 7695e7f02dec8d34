from oml_pg.frame.typed import Datetime

__all__ = ["Datetime"]
