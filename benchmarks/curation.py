"""The reward-free quality on spoiled public episodes, and cloning what `select` keeps."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import FILES, parser
from scipy.stats import spearmanr
from spoil import FIRST_KINDS, KINDS, Episode, spoil

import demograft

SOUND = {
    "door": "dapg/door-v0_demos.pickle",
    "relocate": "relocate/relocate_human.npz",
    "pendulum": "imitation/pendulum_final.npz",
}
MOST_SOUND, COPIES, SEEDS = 25, 5, range(3)
CHEETAH, KEPT = "HalfCheetah-v5", 2


def read(file: Path, work: Path) -> list[Episode]:
    demograft.load(file, env=None, out=work / "sound")
    groups = pd.read_parquet(work / "sound").groupby("episode_id")
    return [(np.stack(e["observation"]), np.stack(e["action"])) for _, e in groups][:MOST_SOUND]


def qualities(episodes: list[Episode], work: Path) -> np.ndarray:
    seen, acted = map(np.vstack, zip(*episodes))
    numbers = np.repeat(np.arange(len(episodes)), [len(each[0]) for each in episodes])
    np.savez(work / "mixed.npz", observation=seen, action=acted, episode=numbers)
    demograft.load(work / "mixed.npz", env=None, out=work / "mixed")
    found = demograft.episodes(work / "mixed")
    assert len(found) == len(episodes)
    return np.array([each["quality"] for each in found])


def auc(sound: np.ndarray, spoiled: np.ndarray) -> float:
    return float(np.mean(np.sign(sound[:, None] - spoiled.ravel()) + 1) / 2)


def spoilings(data: Path, work: Path) -> None:
    """Each set mixes the sound episodes with five copies of each of four or five kinds."""
    found: dict[str, dict[str, list[float]]] = {}
    for name, file in SOUND.items():
        sound, own = read(data / file, work), found.setdefault(name, {})
        print(f"{name} alone: {(qualities(sound, work) < 0.5).sum()} of {len(sound)} below 0.5")
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            for kinds in (FIRST_KINDS, KINDS[4:9], KINDS[9:14], KINDS[14:]):
                picks = [(k, n) for k in kinds for n in rng.permutation(len(sound))[:COPIES]]
                spoiled = [spoil(kind, sound[n], sound[n - 1], rng) for kind, n in picks]
                good, bad = np.split(qualities(sound + spoiled, work), [len(sound)])
                for kind, each in zip(kinds, bad.reshape(-1, COPIES)):
                    own.setdefault(kind, []).append(auc(good, each))
                if kinds == FIRST_KINDS:
                    print(f"{name}, seed {seed}, {', '.join(kinds)}: AUC {auc(good, bad):.3f}")
    print(pd.DataFrame(found).map(np.mean).round(2))


def cloning(data: Path, work: Path) -> None:
    demos = work / "cheetah"
    demograft.load(sorted(data.glob(FILES["HalfCheetah"])), env=CHEETAH, out=demos)
    rows = pd.DataFrame(demograft.episodes(demos))
    print(rows[["return", "quality"]].round(3))
    print(f"Spearman: {spearmanr(rows['quality'], rows['return']).statistic:.2f}")
    for seed in SEEDS:
        others = np.random.default_rng(seed).permutation(len(rows))[KEPT:]
        for name, filters in {
            "best": {"best": KEPT},
            "all": {},
            "random": {"drop": others},
        }.items():
            demograft.select(demos, out=work / "kept", **filters)
            kept = [each["episode_id"] for each in demograft.episodes(work / "kept")]
            given = {"demos": work / "kept", "seed": seed, "curve_points": 0}
            demograft.train("bc", env=CHEETAH, out=work / "clone", **given)
            result = demograft.evaluate(work / "clone", env=CHEETAH, episodes=10)["mean_return"]
            print(f"seed {seed}, {name} {kept}: return {result:,.0f}", flush=True)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=["spoilings", "cloning"])
    args = arguments.parse_args()
    for part in (spoilings, cloning):
        if args.only in (None, part.__name__):
            with tempfile.TemporaryDirectory() as scratch:
                part(args.data, Path(scratch))
