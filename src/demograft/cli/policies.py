"""Commands on policies: train, evaluate, record, import-policy, export-policy and check-env."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import demograft
from demograft.base.errors import DemograftError
from demograft.base.printing import diverted
from demograft.base.wording import return_text
from demograft.cli.options import (
    AsJson,
    Env,
    EnvArgs,
    OutFile,
    OutFolder,
    Seed,
    Success,
    VariantSet,
    VariantsFile,
    Workers,
    arguments,
    print_json,
    values,
    variant_sets,
)

Stochastic = Annotated[bool, Option("--stochastic", help="Sample the actions.")]
EpisodeSeed = Annotated[int, Option(help="Episode i starts as Gymnasium's reset(seed=SEED + i).")]
GAIT = {
    "cadence": "{:.0f} steps a minute",
    "symmetry": "symmetry {:.2f}",
    "human_likeness": "human likeness {:.2f}",
}


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    """Those that have a value, so that the settings' own defaults hold for the rest."""
    return {key: value for key, value in flags.items() if value is not None}


def train(
    algorithm: Annotated[
        str,
        Argument(
            help="bc, td3_bc, ppo, graft, gail, 2iwil, ic_gail, td3, atd3, sac, her, goal_gail, "
            "goal_bc, context_sac, or your own as module:function."
        ),
    ],
    out: OutFolder,
    env: Annotated[
        str | None, Option(metavar="ID", help="A Gymnasium id. Default: the demonstrations' own.")
    ] = None,
    env_arg: EnvArgs = None,
    success: Success = None,
    demos: Annotated[Path | None, Option(metavar="DIR", help="From load or record.")] = None,
    augmentations: Annotated[Path | None, Option(metavar="DIR", help="From augment.")] = None,
    scores: Annotated[Path | None, Option(metavar="FILE", help="From score.")] = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="A policy to continue from.")
    ] = None,
    steps: Annotated[
        int | None, Option(help="Simulator steps; for bc, td3_bc and goal_bc, gradient steps.")
    ] = None,
    seed: Seed = 0,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of the algorithm. Repeatable."),
    ] = None,
    variants: VariantsFile = None,
    variant_set: VariantSet = None,
    workers: Workers = None,
    tensorboard: Annotated[
        Path | None, Option(metavar="DIR", help="Log to TensorBoard there.")
    ] = None,
) -> None:
    """Train a policy, and write it to DIR/policy.safetensors."""
    flags = arguments(locals(), "steps", "settings", "variants", "variant_set")
    chosen = values((settings or []) + ([] if steps is None else [f"steps={steps}"]), "--set")
    if sets := variant_sets(variants, variant_set):
        flags["variants"] = sets
    if both := sorted(chosen.keys() & flags.keys()):
        raise DemograftError(f"--set {both[0]}: is no setting of the algorithm. Use its own flag.")
    with diverted():
        training = demograft.train(**flags, **chosen)
    print(f"{out / 'policy.safetensors'}: {training['simulator_steps']:,} simulator steps")


def evaluate(
    policy: Annotated[Path, Argument(help="A policy file, module:function, or scripted:NOISE.")],
    env: Annotated[
        str | None, Option(metavar="ID", help="A Gymnasium id. With none, only --held-out is used.")
    ] = None,
    env_arg: EnvArgs = None,
    success: Success = None,
    episodes: Annotated[int, Option(help="How many episodes.")] = 20,
    seed: EpisodeSeed = 0,
    stochastic: Stochastic = False,
    observation_noise: Annotated[
        list[float] | None, Option(metavar="SIGMA", help="Also run with this noise. Repeatable.")
    ] = None,
    action_delay: Annotated[
        int, Option(metavar="STEPS", help="Each action takes effect so many steps late.")
    ] = 0,
    gait_reference: Annotated[
        Path | None, Option(metavar="CSV", help="Human joint angles, for Walker2d.")
    ] = None,
    held_out: Annotated[
        Path | None, Option(metavar="DIR", help="Demonstrations to measure the imitation error on.")
    ] = None,
    variants: VariantsFile = None,
    variant_set: VariantSet = None,
    hooks: Annotated[
        list[str] | None,
        Option("--hook", metavar="NAME", help="gait_phase, fetch_phase, module:Class. Repeatable."),
    ] = None,
    quality: Annotated[
        str | None,
        Option(metavar="full|fast", help="Of a camera policy's frames. Default: as in training."),
    ] = None,
    render: Annotated[bool, Option("--render", help="Play the episodes in a window.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Keep the episodes here.")] = None,
    as_json: AsJson = False,
    workers: Workers = None,
) -> None:
    """Measure a policy's success and return."""
    flags = _given(arguments(locals(), "variants", "variant_set", "as_json"))
    with diverted():
        sets = variant_sets(variants, variant_set, every=True)
        metrics = demograft.evaluate(**flags, variants=sets)
    if as_json:
        print_json(metrics)
    else:
        print(*_evaluation_lines(metrics), sep="\n")


def _results(metrics: dict[str, Any]) -> str:
    from demograft.rollouts.success import success_text  # slow to import

    mean, std = (return_text(metrics[f"{each}_return"]) for each in ("mean", "std"))
    episodes = "{episodes} episodes, of {mean_length:,.0f} steps on average".format_map(metrics)
    return f"{success_text(metrics)}return {mean} ± {std} over {episodes}"


def _evaluation_lines(metrics: dict[str, Any]) -> Iterator[str]:
    from demograft.rollouts.success import percent, starts_text, success_text  # slow to import

    if "mean_return" in metrics:
        yield _results(metrics)
        yield starts_text(metrics)
    if metrics.get("seen_starts") and "unseen" in metrics:
        yield f"on the other episodes: {success_text(metrics['unseen']).removesuffix('; ')}"
    if "success_interval" in metrics:
        low, high = map(percent, metrics["success_interval"])
        yield f"95% interval of the success at the end: {low} to {high}"
    if (error := metrics.get("imitation_error")) is not None:
        yield f"imitation error {error:.4f} on {metrics['held_out_episodes']} episodes"
    for name, shares in metrics.get("labels", {}).items():
        yield f"{name}: " + ", ".join(f"{label} {share:.0%}" for label, share in shares.items())
    for each in metrics.get("variants", ()):
        yield f"{each['set']}, {each['name']}: {_results(each)}"
    for each in metrics.get("observation_noise", ()):
        yield f"with noise {each['level']:g}: {_results(each)}"
    if gait := metrics.get("gait"):
        line = "gait: {cycles:,} cycles, and {short_cycles:,} too short to score".format_map(gait)
        measures = [text.format(gait[key]) for key, text in GAIT.items() if gait[key] is not None]
        yield f"{line}; {', '.join(measures)} (against {gait['reference']})" if measures else line


def record(
    policies: Annotated[
        list[Path],
        Argument(metavar="POLICY...", help="Policy files, module:function, or scripted:NOISE."),
    ],
    env: Env,
    out: OutFolder,
    episodes: Annotated[
        int | None, Option(help="Episodes of each policy. With --successes, the most to try.")
    ] = None,
    successes: Annotated[
        int | None,
        Option(help="Keep this many episodes of each policy that succeed at any step."),
    ] = None,
    env_arg: EnvArgs = None,
    success: Success = None,
    seed: Annotated[
        int | None,
        Option(help="Episode i starts as reset(seed=SEED + i). Default: 1000000, past evaluate's."),
    ] = None,
    stochastic: Stochastic = False,
    workers: Workers = None,
) -> None:
    """Make demonstrations by running policies."""
    if episodes is None and successes is None:
        raise DemograftError("record: say how many to keep, with --episodes or --successes.")
    with diverted():
        returns = demograft.record(**_given(arguments(locals())))
    for name, each in returns.items():
        print(f"{name}: mean return {return_text(sum(each) / len(each))}")


def import_policy(
    path: Annotated[
        Path, Argument(help="A Stable-Baselines3 zip, a model.pt, or its run's folder.")
    ],
    env: Env,
    out: OutFile,
    env_arg: EnvArgs = None,
    success: Success = None,
    statistics: Annotated[
        Path | None,
        Option(metavar="FILE|none", help="Its VecNormalize file. Default: found by its name."),
    ] = None,
) -> None:
    """Convert a Stable-Baselines3 or Spinning Up policy."""
    with diverted():
        demograft.import_policy(**arguments(locals()))
    print(out)


def export_policy(
    policy: Annotated[Path, Argument(help="A policy file, or the folder that train wrote.")],
    format: Annotated[
        str, Option(metavar="onnx|sb3", help="An ONNX graph, or a Stable-Baselines3 zip.")
    ],
    out: OutFile,
) -> None:
    """Write a policy so that it runs without demograft."""
    demograft.export_policy(policy, format=format, out=out)
    print(out)


def check_env(
    env: Env,
    env_arg: EnvArgs = None,
    success: Success = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="Its actions compare the twins. Default: random.")
    ] = None,
    steps: Annotated[int, Option(help="Steps to compare a batched task and its twin on.")] = 2000,
    as_json: AsJson = False,
) -> None:
    """Try an environment: its spaces, its restoring, and a batched task against its twin."""
    with diverted():
        found = demograft.check_env(**arguments(locals(), "as_json"))
    if as_json:
        print_json(found)
        return
    state, twin = ", ".join(found["state_columns"]), found["twin"]
    print("path: {path}, stepped by {stepped_by}".format(**found))
    print(f"observations: {found['observation_space']}\nactions: {found['action_space']}")
    why = found["replay_reason"]
    print(f"restores: by replay, since {why}" if why else f"restores: from {state}")
    if set(found["state_parts"]) - set(found["state_columns"]):
        print("state: " + ", ".join(f"{name} ({n})" for name, n in found["state_parts"].items()))
    if twin:
        print(
            "twin: the same over {steps:,} steps and {terminations:,} terminations".format(**twin)
        )
    elif found["path"] == "batched":
        print("twin: none is registered, so nothing was compared")
