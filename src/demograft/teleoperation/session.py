"""What the page shows and what its messages do. It outlives any one connection."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.wording import counted
from demograft.rendering.habits import step_seconds
from demograft.teleoperation import controls
from demograft.teleoperation.messages import Clock, Drive, Look, Message, Remember, Scrub
from demograft.teleoperation.recording import Recording
from demograft.teleoperation.screen import Screen
from demograft.teleoperation.take import POLICY, Take

HELD_SUCCESS = 10  # steps, after which an episode that could go on is replayed
SPEEDS = 0.1, 0.25, 0.5, 1.0, 2.0
MOST_RATE, EASY_RATE = 20, 10  # steps a second by default, up to half of real time and beyond it
FRAME_SECONDS, MOST_BEHIND = 1 / 30, 0.1  # Time that a slow machine loses beyond this stays lost.


class Session:
    """The picture is of one `moment` of the take. While it is *paused* on an earlier one nothing is
    lost, until the operator goes on from there."""

    mode: Literal["paused", "driving", "replaying"]

    def __init__(
        self,
        recording: Recording,
        screen: Screen,
        takes: Callable[[int], Take],
        first_seed: int,
        failed: list[int] | None = None,
    ) -> None:
        """`failed` has the scenes that the policy failed in, and is None without a policy."""
        self._recording, self._screen, self._takes = recording, screen, takes
        self._task, self._has_policy = recording.task, failed is not None
        self._scenes, self._rewinds = recording.scenes(first_seed, failed or []), 0
        self._controls = controls.default_controls(self._task)
        self._seconds = step_seconds(self._task)
        easy = (k for k in SPEEDS if k / self._seconds <= (MOST_RATE if k < 1 else EASY_RATE))
        self._clock = Clock(type="clock", speed=max(easy, default=SPEEDS[0]), waits=True)
        # What the controls ask for now, and what they did at a press that no step has followed.
        self._drive: Drive | None = None
        self._tap: Drive | None = None
        self._owed = 0  # steps, for which time runs though no control is held
        self._due, self.notice = 0.0, ""  # when the next step is, and what the page should say
        self._begin(next(self._scenes))
        kinds = [each.kind for each in self._controls]
        self._setup = {
            "env": self._task.spec.env,
            "controls": [each._asdict() for each in self._controls],
            "cameras": screen.names,
            "bearings": screen.bearings(self.take) if kinds[:2] == ["velocity"] * 2 else {},
            "follows": kinds[-1] == "toggle"
            or bool(self._task.goals),  # The first two are x and y.
            "speeds": SPEEDS,
            "speed": self._clock.speed,
            "limit": self._task.spec.step_limit,
            "has_policy": self._has_policy,
            "failed": failed,
        }

    def _begin(self, seed: int) -> None:
        self.take, self.moment = self._takes(seed), 0
        self._policy_drives = self._has_policy
        self.pause()

    def pause(self) -> None:
        self.mode, self._drive, self._tap, self._owed = "paused", None, None, 0

    def setup(self) -> dict[str, Any]:
        return self._setup | {"choices": controls.remembered(self._task.spec)}

    def state(self) -> dict[str, Any]:
        take, moment = self.take, self.moment
        return {
            "mode": self.mode,
            "moment": moment,
            "steps": len(take),
            "has_ended": take.has_ended,
            "succeeds": moment > 0 and take.succeeds[moment - 1],
            "ends_in_success": take.succeeds[-1:] == [True],
            "return": take.returns[moment],
            "action": self._last_action().tolist(),
            "policy_drives": self._policy_drives
            if self.mode == "driving"
            else take.drivers[max(0, moment - 1) : moment] == [POLICY],
            "seed": take.seed,
            "kept": self._recording.episodes,
            "camera": self._screen.camera,
            "notice": self.notice,
        }

    @property
    def shown(self) -> object:
        """Differs whenever the picture does."""
        return self.take, self._rewinds, self.moment, self._screen.camera

    def picture(self) -> bytes:
        return self._screen.picture(self.take, self.moment)

    def handle(self, message: Message, now: float) -> None:
        was_still = self.seconds_to_wait(now) is None
        match message:
            case Drive():
                self._take_controls(message)
            case Clock():
                self._clock = message
            case Scrub():
                self.pause()
                self.moment, self.notice = min(max(0, message.moment), len(self.take)), ""
            case Look():
                self._screen.choose(message.camera)
            case Remember():
                controls.remember(self._task.spec, message.choices)
            case _:
                self._command(message.type)
        if was_still:  # A key acts at once, but tapping it is no faster than holding it.
            self._due = min(max(self._due, now), now + self._period)

    def _take_controls(self, drive: Drive) -> None:
        if not len(drive.action) == len(drive.change) == len(self._controls):
            raise DemograftError(f"An action has {counted(len(self._controls), 'value')}.")
        if drive.tapped and self.mode != "replaying":
            self._go(False)
            self._tap, self._owed = drive, max(drive.tapped, self._owed)
        self._drive = drive

    def _command(self, name: str) -> None:
        if name == "pause":
            self.pause()
        elif name in ("go", "policy"):
            self._go(self._has_policy and (name == "policy" or not self.moment))
        elif name == "replay" and len(self.take):
            self._replay()
        elif name == "keep" and len(self.take):
            self._recording.keep(self.take)
            how = ", and ends in success" * self.take.succeeds[-1]
            kept = f"Kept: episode {self._recording.episodes} has {len(self.take):,} steps{how}."
            log.info(kept)
            self._begin(next(self._scenes))
            self.notice = kept
        elif name in ("discard", "skip"):
            self._begin(next(self._scenes) if name == "skip" else self.take.seed)
            self.notice = ""

    def _go(self, by_policy: bool) -> None:
        if self.moment < len(self.take):
            self.take.rewind(self.moment)
            self._rewinds += 1
        self.moment, self._policy_drives = len(self.take), by_policy
        self.mode, self.notice = "paused" if self.take.has_ended else "driving", ""

    def _replay(self) -> None:
        self.pause()
        self.mode, self.moment = "replaying", 0

    @property
    def _period(self) -> float:
        """A replay is in real time, unless the clock is faster still."""
        return self._seconds / max(self._clock.speed, self.mode == "replaying")

    def seconds_to_wait(self, now: float) -> float | None:
        """Until the next step, or None while time stands still."""
        is_held = bool(self._owed or (self._drive and self._drive.held))
        is_driven = self._policy_drives or is_held or not self._clock.waits
        runs = self.mode == "replaying" or (self.mode == "driving" and is_driven)
        return max(0, self._due - now) if runs else None

    def advance(self, now: float) -> None:
        """Take the steps that are due."""
        self._due = max(self._due, now - MOST_BEHIND)
        for _ in range(math.ceil(2 * FRAME_SECONDS / self._period)):
            if self.seconds_to_wait(now) != 0:
                return
            self._due += self._period
            if self.mode == "driving":
                self._step()
            else:
                self.moment += 1
                if self.moment == len(self.take):
                    self.pause()

    def _step(self) -> None:
        take, now = self.take, self._drive
        drive = now if now and now.held else self._tap or now
        self._tap, self._owed = None, max(0, self._owed - 1)
        take.step(None if self._policy_drives else self._action(drive))
        self.moment = len(take)
        if take.has_ended or take.succeeds[-HELD_SUCCESS - 1 :] == [False] + [True] * HELD_SUCCESS:
            self._replay()

    def _last_action(self) -> np.ndarray:
        if self.moment:
            return self.take.steps[self.moment - 1].choice.action[0].astype(np.float64)
        seen = self.take.pose(0)["observation"][0]
        return controls.first_action(self._controls, self._task.spec, seen)

    def _action(self, drive: Drive | None) -> np.ndarray:
        action, space = self._last_action(), self._task.spec.actions
        if drive:
            given = np.array(drive.action, np.float64)
            action = np.where(np.isnan(given), action + drive.change, given)
        action = np.where(spaces.discrete_columns(space), action.round(), action)
        return action.clip(*spaces.bounds(space))
