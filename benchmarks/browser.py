"""`demograft teleop` in a process of its own, and its page in headless Chromium."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

PROGRAM = Path(sys.executable).with_name("demograft")
KEYS = {"<": Keys.LEFT, ">": Keys.RIGHT, "^": Keys.UP, "v": Keys.DOWN}
# These take the puck up, around the gutter and down into the pocket, in the page's first scene.
PUCK_KEYS = ">>>>>>>>^^^^>^^^^^^<<<<^^^^>>>>>>>^>>>>>^>>>>>>>>>^^^^^^>>>>vvvvvvvv>vvvv"
QUIET = ("background-networking", "component-update", "sync", "gpu", "quic", "dev-shm-usage")


class Served(NamedTuple):
    process: subprocess.Popen
    address: str

    def stop(self) -> str:
        """End it as Ctrl-C does, and return what it prints."""
        self.process.send_signal(signal.SIGINT)
        return self.process.communicate(timeout=60)[0]


def wait_for(condition: Callable[[], Any], seconds: float = 60) -> Any:
    end = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > end:
            raise TimeoutError("It did not happen.")
        time.sleep(0.02)
    return found


@contextmanager
def served(
    folder: Path, *arguments: object, program: Path | str = PROGRAM, **variables: str
) -> Iterator[Served]:
    """Run the command in `folder`, which also takes the settings that the page remembers."""
    with subprocess.Popen(
        [*map(str, (program, "teleop", "--port", 0, *arguments))],
        cwd=folder,
        env=os.environ | {"XDG_CONFIG_HOME": str(folder / "config")} | variables,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            if not (address := process.stdout.readline().strip()):
                raise RuntimeError("The command did not start.")
            yield Served(process, address)
        finally:
            process.kill()


@contextmanager
def chromium() -> Iterator[webdriver.Chrome]:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    flags = ["headless", "no-first-run", "window-size=1200,900", *(f"disable-{k}" for k in QUIET)]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


class Page:
    """Knows only what the page shows, and sends only the events that a person would."""

    def __init__(self, driver: webdriver.Chrome, address: str) -> None:
        self.driver = driver
        driver.get(address)
        wait_for(lambda: self.text("facts") or "Another tab" in self.text("status"))

    def element(self, name: str) -> Any:
        return self.driver.find_element("id", name)

    def text(self, name: str) -> str:
        return self.driver.execute_script(
            "return document.getElementById(arguments[0]).textContent", name
        )

    def says(self, words: str) -> None:
        try:
            wait_for(lambda: words in self.text("status"))
        except TimeoutError:
            raise TimeoutError(f"The page says: {self.text('status')}") from None

    @property
    def step(self) -> int:
        return int(self.text("facts").split()[1])

    @property
    def seed(self) -> int:
        return int(self.text("facts").split()[-1])

    def choose(self, name: str, text: str) -> None:
        Select(self.element(name)).select_by_visible_text(text)

    def press(self, *keys: str) -> None:
        ActionChains(self.driver).send_keys(*(KEYS.get(each, each) for each in keys)).perform()

    def click_at(self, x: float, y: float) -> None:
        """At these shares of the picture."""
        canvas = self.element("picture")
        across, down = (round((k - 0.5) * canvas.size["width"]) for k in (x, y))
        ActionChains(self.driver, 0).move_to_element_with_offset(
            canvas, across, down
        ).click().perform()

    def rewind(self, step: int) -> None:
        self.press(Keys.ESCAPE)
        wait_for(lambda: self.element("go").is_displayed())
        self.press(*[Keys.BACKSPACE] * (self.step - step))
        wait_for(lambda: self.step == step)

    def take_steps(self, act: Callable[[], None], steps: int = 1) -> None:
        """`act` is due so many steps. If a busy machine holds it for more, it is taken back."""
        due = self.step + steps
        act()
        wait_for(lambda: self.step >= due or "Keep it" in self.text("status"))
        if self.step > due:
            self.rewind(due)

    def type(self, keys: str) -> None:
        """Until the episode is over."""
        for key in takewhile(lambda _: "Keep it" not in self.text("status"), keys):
            self.take_steps(lambda key=key: self.press(key), 10 if key == " " else 1)
