"""Each row of the table in docs/simulators.md, in a new environment: the README's install, the
row's command, and `check-env`. It needs uv, which stands in for pip.

torch is installed once, by pip, whose settings may offer a CPU build. The environments link to it.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
ROW = re.compile(r"^\| ([^|]+) \| `(pip [^`]+)` \| `([^`]+)` \|", re.M)
SCRIPT = """
pip() {{ {uv} pip "$@" --quiet --system-certs; }}
pip install -c constraints.txt ".[batched]"
{install}
cd "$VIRTUAL_ENV"
python -c "from importlib.metadata import version; print(version('mujoco'))"
demograft check-env --json --env {env}
"""


def tried(install: str, env: str, folder: Path, uv: str) -> str:
    home = folder / "env"
    subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, home], check=True)
    (site,) = home.glob("lib/*/site-packages")
    shutil.copytree(folder / "torch", site, copy_function=os.link, dirs_exist_ok=True)
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "MUJOCO"))} | {
        "VIRTUAL_ENV": str(home),
        "PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPYCACHEPREFIX": str(folder / "compiled"),
    }
    script = SCRIPT.format(uv=shlex.quote(uv), install=install, env=env)
    done = subprocess.run(
        ["bash", "-ec", script], cwd=ROOT, env=variables, capture_output=True, text=True
    )
    if done.returncode:
        return f"fails: {done.stderr.strip()[-500:]}"
    version, _, found = done.stdout.partition("\n")
    return f"passes on MuJoCo {version}, restored by {json.loads(found)['restored_by']}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="simulators of the table; by default, all")
    parser.add_argument("--uv", default="uv")
    args, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        torch = ["--target", f"{scratch}/torch", "-c", ROOT / "constraints.txt", "torch"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, *torch], check=True)
        for name, install, env in ROW.findall((ROOT / "docs/simulators.md").read_text()):
            if name in args.names or not args.names:
                results.append(tried(install, env, Path(scratch), args.uv))
                print(f"{name}: {results[-1]}", flush=True)
    sys.exit(not results or any(each.startswith("fails") for each in results))
