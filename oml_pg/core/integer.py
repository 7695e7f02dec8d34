from oml_pg.frame.typed import Integer

__all__ = ["Integer"]
