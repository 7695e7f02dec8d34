"""One table of metrics. `sql/metrics.sql` computes the same ones inside the database."""
