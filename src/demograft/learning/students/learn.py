"""Training a student on the demonstrations and on the augmentations that succeeded."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from demograft.base.errors import DemograftError
from demograft.base.rounding import torch_threads
from demograft.base.scaling import SMALLEST_STD, RunningMeanStd
from demograft.learning.cloning_settings import StudentSettings
from demograft.learning.labelled import augmentation_rows, demonstration_rows
from demograft.learning.offline import take_gradient_steps
from demograft.learning.run import Run
from demograft.learning.students.buffer import ShuffleBuffer
from demograft.learning.students.model import StudentModel
from demograft.learning.students.rows import StoredRows
from demograft.learning.students.trainer import SHARDS, StudentTrainer
from demograft.policies.policy import Architecture, Policy, takes_one_hot
from demograft.policies.senses import Senses, frames_with
from demograft.policies.student import Student
from demograft.rendering.sight import sensor_for
from demograft.rendering.view import View
from demograft.trajectories.frames import Frames
from demograft.trajectories.schema import Rows

STEPS_BETWEEN_READS = 25
LARGE_BLOCK = 31 * 2**20  # bytes


@torch_threads(1)
def learn_student(run: Run, settings: StudentSettings) -> Policy:
    inputs, spec, cameras = run.inputs, run.task.spec, settings.cameras
    tables = [(inputs.required_demos, demonstration_rows(inputs, settings))]
    if inputs.augmentations:
        tables.append((inputs.augmentations, augmentation_rows(inputs, settings)))
    frames = [frames_with(table, cameras) if cameras else None for table, _ in tables]
    senses = _senses(settings, frames, spec.observation_size)
    form = Architecture(
        hidden=settings.hidden, activation="relu", one_hot=takes_one_hot(spec), student=senses
    )
    student = Student(spec, form, {})
    if settings.curve_points and run.curve.simulates(student):
        with sensor_for(run.task, student):
            pass  # what cannot be drawn is better known before training than after it
    observations, labels = RunningMeanStd(spec.observation_size), RunningMeanStd(spec.action_size)

    def measured(batches: Iterator[Rows]) -> Iterator[Rows]:
        for batch in batches:
            observations.add(batch["observation"][batch["weight"] > 0])
            labels.add(student.to_samples(batch["action"][batch["weight"] > 0]))
            yield batch

    with ExitStack() as stack:
        stored = []
        for place, (_, batches) in enumerate(tables):
            file = stack.enter_context((run.draft.scratch / f"rows-{place}").open("wb"))
            stored.append(StoredRows(measured(batches), frames[place], senses, file))
        if (longest := max(each.longest_episode for each in stored)) < settings.chunk:
            raise DemograftError(
                f"chunk: is longer than every episode, of which the longest has {longest} steps. "
                "Lower it."
            )
        student.set_statistics(*observations())
        threads = min(run.workers, SHARDS)
        pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
        model = _new_model(run, settings, student, observations()[1], labels)
        return _fit(run, settings, model, stored, stack.enter_context(pool))


def _senses(settings: StudentSettings, frames: list[Frames | None], columns: int) -> Senses:
    """The view is that of the last table, which has the most to teach."""
    sizes, view, names = {}, None, settings.cameras
    if (first := frames[0]) and (last := frames[-1]):
        sizes = {name: last.cameras[last.find(name)] for name in names}
        drawn = [_view_of(each, names) for each in (first, last)]
        poses = {tuple(each.cameras) for each in drawn if each}
        if len(poses) > 1 or any(first.cameras[first.find(k)] != size for k, size in sizes.items()):
            raise DemograftError(
                f"{first.table}: its frames differ from those of {last.table} in size or in the "
                "cameras' poses. Render both tables with the same --camera and --size."
            )
        view = drawn[-1].model_dump(mode="json") if drawn[-1] else None
    unnamed = [] if names else list(range(columns))
    state = unnamed if settings.state is None else settings.state
    return Senses(
        cameras=sizes, view=view, image_size=settings.image_size, state=state, chunk=settings.chunk
    )


def _view_of(frames: Frames, cameras: list[str]) -> View | None:
    """None if a file brought any of these cameras' frames."""
    view = View.of(frames.view) if frames.view else None
    return view.only(cameras) if view and set(cameras) <= set(view.names) else None


def _new_model(
    run: Run, settings: StudentSettings, student: Student, std: np.ndarray, labels: RunningMeanStd
) -> StudentModel:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(run.rng.integers(2**62)))
        model = StudentModel(student, *labels(), settings.choice_noise)
    # Cloning says nothing about an input that never varies, whose random weights would steer the
    # policy where it does vary.
    first = next(v for k, v in model.network.named_parameters() if not k.startswith("cameras"))
    constant = np.flatnonzero(std[student.seen_columns] <= SMALLEST_STD)
    first.detach()[:, constant] = 0
    return model


def _fit(
    run: Run,
    settings: StudentSettings,
    model: StudentModel,
    stored: list[StoredRows],
    pool: ThreadPoolExecutor,
) -> Policy:
    rng, size, share = run.rng, settings.batch_size, settings.augmentation_share
    weights = np.array([1 - share, share] if share else [each.weight for each in stored])
    shares = weights / weights.sum()
    buffers = [
        ShuffleBuffer(rows, own * size * settings.steps, int(rng.integers(2**62)), pool)
        for rows, own in zip(stored, shares)
    ]
    trainer = StudentTrainer(model, settings, pool)

    def update(step: int) -> Tensor:
        if step % STEPS_BETWEEN_READS == 0:
            for buffer in buffers:
                buffer.advance(step / settings.steps)
        drawn = [each.draw(rng, own) for each, own in zip(buffers, rng.multinomial(size, shares))]
        return trainer.update([*map(np.concatenate, zip(*drawn))], step, rng)

    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise it hands
    # each step's tensors back to the kernel, which takes a quarter of the time.
    np.empty(LARGE_BLOCK, np.uint8)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        take_gradient_steps(run, settings, trainer, update, trainer, "cloning")
    return trainer.policy
