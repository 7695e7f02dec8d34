"""OML4Py's model classes and setting names, translated."""
