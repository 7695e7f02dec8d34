"""What the accuracy benchmark prints: each table's losses, and the ratios that have targets."""

import numpy as np
import pandas as pd

DEFAULT, BEST, TFIDF = "AutoGluon 60 s", "AutoGluon best 240 s", "TF-IDF"
CHEAP = "15 s, 0.05 ms"
_COMPARED = [
    *((ours, DEFAULT) for ours in ("default", "6 s", "15 s", "60 s", CHEAP)),
    ("60 s", BEST),
    ("default", TFIDF),
    ("15 s", TFIDF),
]
_NOISE = 2  # Standard errors.


def summarize(results):
    """`results` has a row for each table, split and system."""
    systems = results["system"].unique()
    losses = results.pivot(index=["table", "split"], columns="system", values="loss")[systems]
    print(losses.to_string(float_format="{:.4g}".format, na_rep=""), end="\n\n")
    for ours, peer in _COMPARED:
        if ours in losses and peer in losses:
            _compare(ours, peer, losses)
    if "15 s" in losses and "60 s" in losses:
        _compare("60 s", "15 s", losses)
        worse = _worse_beyond_noise(results, "60 s", "15 s")
        print(f"60 s is worse than 15 s beyond noise on {len(worse)} tables", *worse)
    done = results[results["loss"].notna()]
    for system, own in done.groupby("system", sort=False):
        tables = own.groupby("table")
        line = f"{system}: {tables['seconds'].mean().mean():.1f} s"
        if "share_used" in own and own["share_used"].notna().any():
            shares = tables["share_used"].mean()
            line += f", {shares.median():.2f} of the budget (least {shares.min():.2f})"
        if "scan_us" in own and own["scan_us"].notna().any():
            scan, by_key = (tables[cost].mean().median() for cost in ("scan_us", "key_ms"))
            line += f", {scan:.0f} µs a row in a scan, {by_key:.2f} ms by key"
            line += f" ({tables['bare_ms'].mean().median():.2f} without the model)"
        print(line)
    failed = results[results["loss"].isna()]
    print(f"Failed runs: {len(failed)}")
    for run in failed.itertuples():
        print(f"  {run.table}, split {run.split}, {run.system}: {run.error}")


def _compare(ours, other, losses):
    """On the splits that both have. Each table counts once, however many splits it has."""
    logs = np.log(losses[ours] / losses[other]).dropna().groupby("table").mean()
    if len(logs):
        print(
            f"{ours} against {other}: geometric mean {np.exp(logs.mean()):.3f},"
            f" worst {np.exp(logs.max()):.3f} ({logs.idxmax()}), {len(logs)} tables"
        )


def _worse_beyond_noise(results, longer, shorter):
    """The noise is that of the test rows, from resamples that all systems share."""
    resampled = results.pivot(index=["table", "split"], columns="system", values="resampled")
    worse = []
    for table, pairs in resampled[[longer, shorter]].dropna().groupby("table"):
        first, second = (pd.DataFrame(pairs[system].tolist()) for system in (longer, shorter))
        excess = (first - second).mean()
        if excess.mean() > _NOISE * excess.std():
            worse.append(table)
    return worse
