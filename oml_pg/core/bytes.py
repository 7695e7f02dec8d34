from oml_pg.frame.typed import Bytes

__all__ = ["Bytes"]
