"""Ways to spoil an episode, which is a pair of matrices: its observations and its actions."""

import numpy as np

Episode = tuple[np.ndarray, np.ndarray]


def spoil(kind: str, episode: Episode, other: Episode, rng: np.random.Generator) -> Episode:
    """A spoiled copy of `episode`. A splice ends as the `other` one does."""
    seen, acted = (each.copy() for each in episode)
    size = len(seen)
    rows, late = np.arange(size), int(size * rng.uniform(0.55, 0.75))

    def noise(values: np.ndarray, share: float) -> np.ndarray:
        return share * values.std(axis=0) * rng.standard_normal(values.shape)

    match kind:
        case "jitter":
            acted += noise(acted, 0.5)
        case "slight jitter":
            acted += noise(acted, 0.15)
        case "burst":
            acted[late : late + size // 10] += noise(acted, 1.0)[: size // 10]
        case "pauses" | "noisy pauses":
            repeats = np.ones(size, int)
            repeats[rng.choice(size, 2, replace=False)] = size // 5
            rows = np.repeat(rows, repeats)
            if kind == "noisy pauses":
                return seen[rows] + noise(seen[rows], 0.003), acted[rows]
        case "cut short":
            rows = rows[:late]
        case "turns back":
            rows[late:] = (2 * late - rows[late:]).clip(0)
        case "wanders off":
            for values in (seen, acted):
                values[late:] += np.linspace(0, 1, size - late)[:, None] * noise(values, 2.0)[0]
        case "wrong last actions":
            acted[late:] *= -1
        case "freezes":
            rows = rows.clip(max=late)
        case "spliced":
            seen, acted = (np.vstack([a[:late], b[: size - late]]) for a, b in zip(episode, other))
            rows = np.arange(len(seen))
        case "reversed":
            rows = rows[::-1]
        case "late start":
            rows = rows[size - late :]
        case "dropped frames":
            rows = rows[rng.random(size) < 0.6]
        case "lagging actions":
            acted = acted[(rows - size // 12).clip(0)]
        case "weak actions":
            acted *= 0.5
        case "sensor noise":
            seen += noise(seen, 0.1)
        case _:
            assert kind == "duplicate"
    return seen[rows], acted[rows]


FIRST_KINDS = ("jitter", "pauses", "turns back", "duplicate")
KINDS = (
    *FIRST_KINDS, "slight jitter", "burst", "noisy pauses", "cut short", "wanders off",
    "wrong last actions", "freezes", "spliced", "reversed", "late start", "dropped frames",
    "lagging actions", "weak actions", "sensor noise",
)  # fmt: skip
