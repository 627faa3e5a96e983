"""The reward-free quality on spoiled public episodes, and cloning what `select` keeps."""

import tempfile
from itertools import cycle
from pathlib import Path
from typing import Any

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


def read(file: Path, work: Path, **settings: Any) -> list[Episode]:
    demograft.load(file, out=work / "sound", **{"env": None} | settings)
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


def noisy_cheetah(data: Path, work: Path) -> None:
    demograft.load(sorted(data.glob(FILES["HalfCheetah"])), env=None, out=work / "mixed")
    rows = pd.DataFrame(demograft.episodes(work / "mixed"))
    print(rows[["return", "quality"]].round(3))
    print(f"Spearman: {spearmanr(rows['quality'], rows['return']).statistic:.2f}")
    clone("HalfCheetah-v5", {"best": 2}, 10, work)


def spoiled_cheetah(data: Path, work: Path) -> None:
    (file,) = data.glob("vild/*N10000_*")
    mix(read(file, work, env="HalfCheetah-v5", shift_actions=1), work)
    clone("HalfCheetah-v5", {"min_quality": 0.5}, 10, work)


def spoiled_door(data: Path, work: Path) -> None:
    mix(read(data / SOUND["door"], work), work)
    clone("AdroitHandDoor-v1", {"min_quality": 0.5}, 30, work)


def mix(sound: list[Episode], work: Path) -> None:
    """Load the sound episodes, with a copy of each in which one thing is spoiled."""
    kinds, rng = cycle((*FIRST_KINDS, "wrong last actions")), np.random.default_rng(0)
    qualities(sound + [spoil(k, each, each, rng) for k, each in zip(kinds, sound)], work)


def clone(env: str, filters: dict[str, float], episodes: int, work: Path) -> None:
    """Clone the selection, everything, and a random selection of as many episodes."""
    notes = demograft.select(work / "mixed", out=work / "kept", **filters)
    print("kept {kept_episodes} of {episodes}".format(**notes))
    for seed in SEEDS:
        others = np.random.default_rng(seed).permutation(notes["episodes"])[
            notes["kept_episodes"] :
        ]
        demograft.select(work / "mixed", out=work / "random", drop=others)
        for name in ("kept", "mixed", "random"):
            given = {"demos": work / name, "seed": seed, "curve_points": 0}
            demograft.train("bc", env=None, out=work / "clone", **given)
            found = demograft.evaluate(work / "clone", env=env, episodes=episodes)
            print(f"seed {seed}, {name}: return {found['mean_return']:,.0f}", flush=True)


if __name__ == "__main__":
    arguments = parser(__doc__)
    parts = (spoilings, noisy_cheetah, spoiled_cheetah, spoiled_door)
    arguments.add_argument("--only", choices=[each.__name__ for each in parts])
    args = arguments.parse_args()
    for part in parts:
        if args.only in (None, part.__name__):
            with tempfile.TemporaryDirectory() as scratch:
                part(args.data, Path(scratch))
