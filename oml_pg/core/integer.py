from oml_pg.frame.numeric import Integer

__all__ = ["Integer"]
