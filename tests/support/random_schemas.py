"""Random schemas of related tables, and their features computed plainly with pandas."""

import numpy as np
import pandas as pd

START, DAY = pd.Timestamp("2024-01-01"), pd.Timedelta(days=1)
N_DAYS, N_ENTITIES, GAP_DAYS = 60, 12, 7
ODD_NUMBERS = [np.nan, np.inf, -np.inf, 1e308, -1e308]


class RandomSchema:
    """`labels` refers to `entities`, around which lie tables of random shapes and time types.

    Times fall on few values, so that events tie with each other and with the cases.
    """

    def __init__(self, db, seed):
        self.db, self.random = db, np.random.default_rng(seed)
        self.frames, self.types, self.times, self.keys = {}, {}, {}, {}
        db(f"CREATE SCHEMA s{seed}; SET search_path = s{seed}")
        self.name = f"s{seed}"
        self._add("regions", 3, [], self._maybe_time())
        self._add("entities", N_ENTITIES, ["regions", "entities"], self._maybe_time())
        self._add("batches", 25, [], "created_at")
        for number in range(self.random.integers(1, 3)):
            events = f"events{number}"
            self._add(events, 120, ["entities", "regions"], "created_at", later=True)
            self._add(f"lines{number}", 150, [events], self._maybe_time())
        self._add("links", 80, ["entities", "batches"], None)
        self._add("labels", 30, ["entities"], "at")

    def _maybe_time(self):
        return "created_at" if self.random.random() < 0.5 else None

    def _moments(self, n_rows, sql_type, days=N_DAYS):
        hours = 0 if sql_type == "date" else 12 * self.random.integers(0, 2, n_rows)
        return START + pd.to_timedelta(24 * self.random.integers(0, days, n_rows) + hours, "h")

    def _add(self, name, n_rows, parents, time, later=False):
        random, is_composite = self.random, self.random.random() < 0.4
        frame, types = pd.DataFrame({"id": np.arange(n_rows)}), {"id": "int"}
        if is_composite:
            frame["id"], frame["part"] = frame.id // 2, np.where(frame.id % 2, "a", "b")
            types["part"] = "text"
        self.frames[name], self.types[name], self.keys[name] = frame, types, list(types)
        constraints = [f"PRIMARY KEY ({', '.join(types)})"]
        for parent in parents:
            picked = self.frames[parent].sample(n_rows, replace=True, random_state=random)
            own = [f"{parent}_{key}" for key in self.keys[parent]]
            for column, key in zip(own, self.keys[parent], strict=True):
                frame[column], types[column] = picked[key].to_numpy(), self.types[parent][key]
            constraints.append(f"FOREIGN KEY ({', '.join(own)}) REFERENCES {parent}")
        for column in filter(None, [time, later and "shipped_at"]):
            types[column] = random.choice(["date", "timestamp", "timestamptz"])
            days = 10 if name in ("regions", "entities") else N_DAYS
            frame[column] = self._moments(n_rows, types[column], days)
        if later:
            frame.loc[random.random(n_rows) < 0.3, "shipped_at"] = pd.NaT
        odd = random.random(n_rows) < 0.1
        frame["amount"] = np.where(
            odd, random.choice(ODD_NUMBERS, n_rows), random.normal(size=n_rows)
        )
        frame["kind"] = random.choice(["it's", "b%s", "c:d"], n_rows)
        frame["flag"] = random.random(n_rows) < 0.4
        types |= {"amount": random.choice(["float8", "numeric"]), "kind": "text", "flag": "bool"}
        self.times[name] = time
        columns = [f"{column} {sql_type}" for column, sql_type in types.items()]
        self.db(f"CREATE TABLE {name} ({', '.join(columns + constraints)})")
        self.db("SET TimeZone = UTC")
        with self.db.connection.cursor().copy(f"COPY {name} FROM STDIN") as copy:
            for row in frame[list(types)].itertuples(index=False):
                copy.write_row([None if value is pd.NaT else value for value in row])

    def known_from(self, table, column):
        """A date counts from the end of its day."""
        end = DAY - pd.Timedelta(microseconds=1) if self.types[table][column] == "date" else 0 * DAY
        return self.frames[table][column] + end

    def related_rows(self, hops, case, now):
        """The path's rows that were known at `now`, with the last table's columns."""
        rows = pd.DataFrame([case]).assign(event=pd.NaT, delay=0 * DAY)
        last_child = max((n for n, hop in enumerate(hops) if hop.many), default=0)
        for number, hop in enumerate(hops):
            table, delay = self.frames[hop.table], GAP_DAYS * DAY * int(hop.table == "labels")
            if now is not None and self.times[hop.table]:
                table = table.assign(known=self.known_from(hop.table, self.times[hop.table]))
            elif now is not None and hop.dated_by:
                parent = hop.dated_by.table
                dates = self.frames[parent][self.keys[parent]].add_prefix(f"{parent}_")
                table = table.merge(dates.assign(known=self.known_from(parent, "created_at")))
            if "known" in table:
                table = table[table.known + delay < now]
            keys = {own.name: rows[earlier.name] for own, earlier in hop.on}
            keys = pd.DataFrame({**keys, "event": rows.event, "delay": rows.delay})
            rows = keys.merge(table, how="inner" if number <= last_child else "left")
            if hop.many and "known" in table:
                rows = rows.assign(event=rows.known, delay=delay)
        return rows

    def expected(self, feature, rows, now):
        def within(window):
            if window is None:
                return rows
            return rows[rows.event >= now - pd.Timedelta(seconds=window) - rows.delay]

        name, seen = feature.aggregate, within(feature.window)
        if name.endswith("_ratio"):
            both = [seen, within(feature.long_window)]
            short, long = (
                self._values(feature, r, now).sum() if feature.column else len(r) for r in both
            )
            return short / long if long else None
        if name == "count":
            return len(seen)
        if feature.column is None:
            ages = ((now - seen.event) / DAY).sort_values()
            gaps = ages.diff()
            return {
                "since_last": ages.min,
                "since_first": ages.max,
                "mean_gap": gaps.mean,
                "longest_gap": gaps.max,
            }[name]()
        values = self._values(feature, seen, now)
        if name in ("last", "mean_of_last_ten"):
            latest = seen.event.rank(method="min", ascending=False) <= (1 if name == "last" else 10)
            values = values[latest].dropna()
            return max(values, default=None) if feature.type.name == "text" else values.mean()
        if name == "share":
            texts = [v if isinstance(v, str) else str(int(v)) for v in values.dropna()]
            return pd.Series(texts).eq(feature.level).mean()
        if name == "value":
            return next(iter(values), None)
        if name == "known":
            return values.notna().mean()
        return values.agg({"distinct": "nunique", "spread": "std"}.get(name, name))

    def _values(self, feature, rows, now):
        table, column = feature.hops[-1].table, feature.column.name
        values, sql_type = rows[column], self.types[table][column]
        if sql_type == "text":
            return values
        if sql_type not in ("date", "timestamp", "timestamptz"):
            return values.astype(float).where(lambda number: number.abs() < 1e100)
        values = values + (self.known_from(table, column) - self.frames[table][column]).max()
        if now is None:
            return (values - pd.Timestamp(0)) / DAY
        has_events = any(hop.many for hop in feature.hops)
        days = (values - pd.to_datetime(rows.event) if has_events else now - values) / DAY
        return days.where(values < now)
