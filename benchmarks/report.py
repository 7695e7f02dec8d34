"""The time and size of a report, with matplotlib already imported."""

from common import make_table, median_seconds, scratch_server

import oml_pg as oml

if __name__ == "__main__":
    with scratch_server():
        for n_columns, target in [(20, "y"), (20, "x0"), (900, "y")]:
            name = f"{target}_of_{n_columns}"
            oml.train(make_table(name, 3000, n_columns), target, name=name, time_budget=10)
            size = len(oml.load(name).report().encode())
            seconds = median_seconds(lambda name=name: oml.load(name).report(), repeats=5)
            print(f"{name:12} {seconds:6.3f} s {size / 1000:6.0f} kB")
