from oml_pg.frame.numeric import Float

__all__ = ["Float"]
