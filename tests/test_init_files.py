"""Which of the files beside an environment's module `init` takes into a project."""

import sys

import h5py
import pytest
from helpers import contents, run

import demograft
from demograft import DemograftError

pytestmark = pytest.mark.slow

MODULE = '''
"""Unlike "train.py", this needs no "secret.key"."""
import json
from pathlib import Path

import gymnasium
import numpy as np

{imports}
HERE = Path(__file__).resolve().parent
KEY_FILE = "unread.key"  # See "notes.txt".


class Rail(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.names = {{"data": 1}}
        {opens}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        {resets}
        return np.zeros(1, np.float32), {{}}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, False, False, {{}}

    def render(self):
        import drawing


if __name__ == "__main__":
    import train
'''
BYSTANDERS = ["train.py", "secret.key", "unread.key", "notes.txt", "data/runs.npy"]
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """Write a module with these files beside it, and return what its project's `envs` holds."""

    def init(files, module="rail", imports="", opens="", resets=""):
        source = MODULE.format(imports=imports, opens=opens, resets=resets)
        files = dict.fromkeys([*BYSTANDERS, "drawing.py"], "") | files
        for name, text in (files | {f"{module.replace('.', '/')}.py": source}).items():
            (work / name).parent.mkdir(exist_ok=True)
            (work / name).write_text(text)
        demograft.init(tmp_path / "p", recipe="scratch", env=f"{module}:Rail")
        return contents(tmp_path / "p/envs").keys() - {"README.md", "drawing.py"}

    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield init
    for name in list(sys.modules):
        if name.partition(".")[0] in ("rail", "helper", "yard"):
            del sys.modules[name]


@pytest.mark.oldest
def test_only_what_is_imported_or_opened_is_taken(copied, tmp_path):
    used = {
        "helper.py": "",
        "data/gains.json": "[1]",
        "levels/0.txt": "",
        "levels/1.txt": "",
        "models/arm.xml": '<mujoco><!-- "../notes.txt" --><include file="parts.xml"/></mujoco>',
        "models/parts.xml": '<mujoco><compiler meshdir="../meshes"/>'
        '<asset><mesh file="tip.obj"/></asset></mujoco>',
        "models/prop.xml": "<mujoco><worldbody/></mujoco>",
        "meshes/tip.obj": TETRAHEDRON,
    }
    found = copied(
        used | {"meshes/spare.obj": "", "models/old.xml": ""},
        imports="import helper, mujoco",
        opens='json.loads((HERE / "data" / "gains.json").read_text()); '
        "mujoco.MjModel.from_xml_path(f\"{HERE}/models/{'arm'}.xml\"); "
        "mujoco.MjModel.from_xml_string("
        "f'<mujoco><include file=\"{HERE}/models/prop.xml\"/></mujoco>'); "
        '(HERE / "log.txt").write_text("made")',
        resets='(HERE / f"levels/{self.np_random.integers(2)}.txt").read_text()',
    )
    assert found == {"rail.py", *used}
    assert (tmp_path / "p/envs/drawing.py").exists()  # which only `render` imports


def test_a_package_gives_its_imported_modules_and_what_a_native_library_opens(copied, tmp_path):
    (tmp_path / "work/yard").mkdir()
    h5py.File(tmp_path / "work/yard/map.h5", "w").close()
    found = copied(
        {"yard/__init__.py": "", "yard/units.py": "", "yard/token.txt": "", "yard/plots.py": ""},
        module="yard.rail",
        imports="import h5py\nfrom . import units",
        opens='h5py.File(HERE / "map.h5").close()',
    )
    assert found == {f"yard/{name}" for name in ("__init__.py", "rail.py", "units.py", "map.h5")}


@pytest.mark.parametrize("repository", [True, False])
def test_an_ignored_file_is_never_taken_even_if_it_is_opened(repository, copied, tmp_path, caplog):
    if repository:
        run("git", "init", cwd=tmp_path / "work")
    assert copied({".gitignore": "*.key"}, opens='(HERE / "secret.key").read_text()') == {"rail.py"}
    assert "because git ignores them: secret.key." in caplog.text
    assert ".key" not in run("git", "ls-files", cwd=tmp_path / "p").stdout


def test_a_module_that_is_ignored_is_refused(copied, tmp_path):
    with pytest.raises(DemograftError, match=r"helper\.py: is ignored by git"):
        copied({".gitignore": "helper.py", "helper.py": ""}, imports="import helper")
    assert not (tmp_path / "p").exists()
