"""Series from a table, the methods that forecast them, and the search among those."""
