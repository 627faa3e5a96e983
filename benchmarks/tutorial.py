"""Follow docs/tutorial.md word for word, with the `demograft` that is on the PATH.

A script presses the keys in headless Chromium. The last line is the exported student's success.
"""

import argparse
import re
import shlex
import subprocess
from pathlib import Path

from browser import Page, chromium, served
from teleop import demonstrate

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new folder, outside the checkout")
    (folder := parser.parse_args().work).mkdir(parents=True)
    _, page = TUTORIAL.read_text().split("\n## 1. ")  # after the installation
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if kind == "python":
            (folder / text.split()[1]).write_text(text)
            continue
        for line in text.splitlines():
            if line.startswith("cd "):
                folder = folder / line.removeprefix("cd ")
            elif line.startswith("demograft teleop "):
                program, _, *flags = shlex.split(line)
                with served(folder, *flags, program=program) as server, chromium() as driver:
                    demonstrate(Page(driver, server.address), "puck")
                    print(server.stop(), flush=True)
            else:
                subprocess.run(line, shell=True, check=True, cwd=folder)
