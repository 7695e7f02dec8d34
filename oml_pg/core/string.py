from oml_pg.frame.typed import String

__all__ = ["String"]
