"""Portfolio, racing, tuning and blending. Knows no SQL."""
