"""Profiles columns in SQL and decides each column's SQL expressions."""
