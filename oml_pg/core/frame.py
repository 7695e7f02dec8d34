from oml_pg.frame.dataframe import DataFrame

__all__ = ["DataFrame"]
