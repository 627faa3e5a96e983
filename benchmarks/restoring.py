"""`check-env` on environments that have no save_state, and on all of Meta-World's tasks.

Meta-World is no dependency. Install it with `pip install --no-deps metaworld==3.0.0`.
"""

import argparse
import time

import demograft

NAMED = [
    "Pendulum-v1", "MountainCarContinuous-v0", "Reacher-v5", "Pusher-v5", "AntMaze_UMaze-v5",
    *(f"AdroitHand{name}Sparse-v1" for name in ("Door", "Hammer", "Pen", "Relocate")),
]  # fmt: skip
META_WORLD = "metaworld:Meta-World/MT1"


def passes(env: str, **arguments: str) -> bool:
    name, start = arguments.get("env_name", env), time.process_time()
    try:
        found = demograft.check_env(env, env_args=arguments)
    except demograft.DemograftError as error:
        print(f"{name}: FAILED. {error}", flush=True)
        return False
    numbers, seconds = sum(found["state_parts"].values()), time.process_time() - start
    print(
        f"{name}: {numbers} numbers, by {found['restored_by']}, {seconds:.1f} CPU seconds",
        flush=True,
    )
    return numbers > 0


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    from metaworld import MT1

    named = sum(map(passes, NAMED))
    tasks = sum(passes(META_WORLD, env_name=name) for name in MT1.ENV_NAMES)
    print(f"Passed: {named} of {len(NAMED)}, and {tasks} of Meta-World's {len(MT1.ENV_NAMES)}.")
