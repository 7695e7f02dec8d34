from oml_pg.frame.typed import Boolean

__all__ = ["Boolean"]
