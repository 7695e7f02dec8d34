from oml_pg.frame.typed import Float

__all__ = ["Float"]
