"""The folds that give a stack its inputs."""

import numpy as np

from oml_pg.search.inner_folds import InnerFolds


def test_folds_in_time_keep_the_gap_and_part_the_groups():
    random = np.random.default_rng(0)
    days, groups = random.integers(0, 100, (2, 1000)).astype(float)
    splits = InnerFolds(days, True, 7, groups)[np.arange(1000)].splits()
    for learned, scored in splits:
        assert days[learned].max() + 7 < days[scored].min()
        assert not set(groups[learned]) & set(groups[scored])
    scored = np.concatenate([rows for _, rows in splits])
    assert len(set(scored)) == len(scored) >= 690
