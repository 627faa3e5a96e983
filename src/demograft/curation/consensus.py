"""What the other episodes do in the states nearest to each row.

The episodes are dealt into groups, and a row is compared with the nearest row of each group but its
own. The median over the groups is the verdict, so a few copies of an episode cannot vouch for it.
"""

import math

import numpy as np

from demograft.curation.features import Features, size

GROUPS = 16
MOST_QUERIES = 40_000  # beyond them, long episodes are looked at only every few rows
FEWEST_QUERIES = 4  # of an episode that has as many rows
MOST_PAIRS = 2 * 10**8  # of a query and a reference row, as far as the next two limits allow
FEWEST_REFERENCES, MOST_REFERENCES = 512, 8192
AT_ONCE = 1024


def consensus(features: Features, trusted: np.ndarray) -> dict[str, np.ndarray]:
    """For each row: its distance to the others' states (`novelty`), that to their actions
    (`disagreement`), and the `stage` that they are at there. Rows that are skipped have NaN.

    The others are the `trusted` episodes. With fewer than two of those, the result is empty.
    """
    spans, rows = features.spans, features.table.rows
    stride = np.minimum(math.ceil(rows / MOST_QUERIES), -(-spans.length // FEWEST_QUERIES))
    queried = spans.step % stride[spans.episode] == 0
    queried[spans.last] = True
    wanted = np.clip(MOST_PAIRS // queried.sum(), FEWEST_REFERENCES, MOST_REFERENCES)

    sampled = np.flatnonzero(features.sampled)
    usable = np.flatnonzero(trusted[spans.episode[sampled]])
    usable = np.sort(np.random.default_rng(0).permutation(usable)[:wanted])
    present = np.unique(spans.episode[sampled[usable]])
    if (count := min(GROUPS, len(present))) < 2:
        return {}
    group = np.full(len(spans), -1)
    group[present] = np.arange(len(present)) % count
    members = [usable[group[spans.episode[sampled[usable]]] == each] for each in range(count)]
    # |q − r|² less |q|², which is the same for every r, is q · (−2r) + |r|².
    searched = [(-2 * r.T, (r * r).sum(1)) for r in (features.observations[m] for m in members)]
    stages = spans.stage(sampled)

    found = np.full((3, rows), np.nan, np.float32)
    for block in features.blocks():
        chosen = np.flatnonzero(queried[block.rows])
        for at in np.split(chosen, range(AT_ONCE, len(chosen), AT_ONCE)):
            seen, acted, own = block.observation()[at], block.action()[at], block.rows[at]
            near = np.column_stack(
                [m[(seen @ r + norms).argmin(axis=1)] for m, (r, norms) in zip(members, searched)]
            )
            apart = size(features.observations[near] - seen[:, None])
            verdicts = np.stack(
                [apart, size(features.actions[near] - acted[:, None]), stages[near]]
            )
            is_own = group[spans.episode[own], None] == np.arange(count)
            verdicts[:, is_own] = np.inf  # which sorts last, beyond the median of the others
            middle = (count - is_own.any(axis=1) - 1) // 2
            found[:, own] = np.sort(verdicts)[:, np.arange(len(at)), middle]
    return dict(zip(("novelty", "disagreement", "stage"), found))
