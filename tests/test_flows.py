"""The flows, against a real Prefect server on loopback that `flows.serve` starts."""

import json
import subprocess
from datetime import UTC, datetime

import httpx
import psutil
import pytest
from helpers import BIN, contents, environment, free_port, run, tiny_project, wait_for

import demograft
from demograft import DemograftError
from demograft.project.git import commit_all

FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


class Served:
    def __init__(self, folder):
        self.project, self.remote, self.port = folder / "study", folder / "remote", free_port()
        self.log, self.temporary = folder / "serve.log", folder / "tmp"
        self.temporary.mkdir()
        self.url = f"http://127.0.0.1:{self.port}/api"
        self.env = {
            "PREFECT_HOME": str(folder / "prefect"),
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",
            "TMPDIR": str(self.temporary),
        }

    def start(self):
        command = [BIN / "python", "-m", "flows.serve", "--port", str(self.port)]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=self.project, env=environment(**self.env), stdout=log, stderr=log
            )
        wait_for(
            lambda: (
                "The Prefect UI is at" in self.log.read_text() or self.process.poll() is not None
            )
        )
        assert f"The Prefect UI is at http://127.0.0.1:{self.port}" in self.log.read_text()

    def stop(self):
        started = psutil.Process(self.process.pid).children(recursive=True)
        self.process.terminate()
        self.process.wait(120)
        assert not psutil.wait_procs(started, 60)[1]

    def api(self, path, body=None, method=None):
        def answered():
            """503 means that SQLite is locked. Prefect's own client asks again, too."""
            verb = method or ("GET" if body is None else "POST")
            answer = httpx.request(verb, self.url + path, json=body, trust_env=False, timeout=60)
            return answer.status_code != httpx.codes.SERVICE_UNAVAILABLE and answer

        return json.loads(wait_for(answered).raise_for_status().content or "null")

    def deployment(self, flow):
        return self.api(f"/deployments/name/{flow}/study")

    def schedule(self, flow, **parameters):
        state = {
            "type": "SCHEDULED",
            "state_details": {"scheduled_time": datetime.now(UTC).isoformat()},
        }
        return self.api(
            f"/deployments/{self.deployment(flow)['id']}/create_flow_run",
            {"parameters": parameters, "state": state},
        )["id"]

    def finished(self, run_id):
        wait_for(lambda: self.api(f"/flow_runs/{run_id}")["state_type"] in FINAL, 400)
        return self.api(f"/flow_runs/{run_id}")["state"]

    def of_run(self, kind, run_id):
        return self.api(f"/{kind}/filter", {"flow_runs": {"id": {"any_": [run_id]}}})

    def tasks(self, run_id, count):
        """Task states reach the server a moment after the flow's."""
        wait_for(
            lambda: sum(t["state_type"] in FINAL for t in self.of_run("task_runs", run_id)) == count
        )
        return {each["name"]: each for each in self.of_run("task_runs", run_id)}

    def run_in_place(self, status=0):
        done = run(
            "python",
            "-m",
            "flows.pipeline",
            cwd=self.project,
            status=status,
            PREFECT_API_URL=self.url,
            **self.env,
        )
        latest = self.api(
            "/flow_runs/filter",
            {"sort": "START_TIME_DESC", "flows": {"name": {"any_": ["pipeline"]}}},
        )
        return done, latest[0]["id"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    served = Served(tmp_path_factory.mktemp("served"))
    tiny_project(served.project, ["bc"])
    run("dvc", "remote", "add", "--default", "shared", "../remote", cwd=served.project)
    served.start()
    try:
        _, served.first_run = served.run_in_place()
        commit_all(served.project, "Run")
        yield served
    finally:
        served.stop()


def test_the_flow_has_a_task_for_each_stage_with_edges_logs_and_artifacts(served):
    stages = demograft.Pipeline(served.project).stages
    tasks = served.tasks(served.first_run, len(stages))
    names = {task["id"]: name for name, task in tasks.items()}
    assert {
        name: sorted(names[edge["id"]] for edge in task["task_inputs"].get("wait_for", []))
        for name, task in tasks.items()
    } == stages
    assert {task["state_name"] for task in tasks.values()} == {"Completed"}
    logs = served.api("/logs/filter", {"logs": {"task_run_id": {"any_": [tasks["report"]["id"]]}}})
    assert any("The report is" in each["message"] for each in logs)
    artifacts = {each["key"]: each["data"] for each in served.of_run("artifacts", served.first_run)}
    assert artifacts.keys() == {
        "metrics",
        "audit",
        "comparison",
        "rollouts",
        "profile",
        "confidence",
    }
    assert artifacts["comparison"].startswith("data:image/png;base64,")
    assert "up to date" in run("dvc", "status", cwd=served.project).stdout

    _, second = served.run_in_place()
    assert {task["state_name"] for task in served.tasks(second, len(stages)).values()} == {"Cached"}


def test_a_crash_is_retried_and_a_refusal_is_not_and_ends_the_graph(served, tmp_path):
    script, mark = served.project / "stages/plan.py", str(tmp_path / "crashed")
    text = script.read_text()
    script.write_text(
        f"import os\nif not os.path.exists({mark!r}): os.mkdir({mark!r}); os._exit(9)\n{text}"
    )
    (served.project / "stages/train.py").write_text("print('error: not so'); raise SystemExit(2)")
    try:
        done, run_id = served.run_in_place(status=2)
    finally:
        run("git", "checkout", ".", cwd=served.project)
        demograft.run(served.project)
    assert "error: train@bc-0: not so" in done.stderr
    tasks = served.tasks(run_id, 8)
    assert [tasks[name]["run_count"] for name in ("plan@bc", "train@bc-0")] == [2, 1]
    assert tasks["train@bc-0"]["state_name"] == "Refused"
    assert all(each["start_time"] for each in tasks.values())


def test_a_scheduled_run_reuses_the_cache_and_leaves_the_tree_alone(served):
    head, before = (
        run("git", "rev-parse", "HEAD", cwd=served.project).stdout,
        contents(served.project / "data"),
    )
    run_id = served.schedule("run", overrides={"episodes": 3, "other": {"evaluate.seed": 9}})
    state = served.finished(run_id)
    assert state["type"] == "COMPLETED", served.log.read_text()
    ran = {
        name for name, task in served.tasks(run_id, 10).items() if task["state_name"] != "Cached"
    }
    assert ran == {"check", "evaluate@bc-0", "report"}

    assert not run("git", "status", "--porcelain", cwd=served.project).stdout
    assert (
        run("git", "rev-parse", "HEAD", cwd=served.project).stdout,
        contents(served.project / "data"),
    ) == (head, before)
    branch = state["message"].removeprefix("Committed on ")
    assert any(
        f"git switch {branch} && dvc checkout" in str(each["data"])
        for each in served.of_run("artifacts", run_id)
    )
    clone = served.project.with_name("clone")
    run("git", "clone", "--branch", branch, served.project, clone)
    run("dvc", "pull", cwd=clone)
    assert "up to date" in run("dvc", "status", cwd=clone).stdout
    assert json.loads((clone / "data/evaluations/bc-0/_metrics.json").read_text())["episodes"] == 3


def test_overrides_are_validated_by_the_form_and_a_sweep_reports_each_point(served):
    with pytest.raises(httpx.HTTPStatusError):
        served.schedule("run", overrides={"rollouts": 0})
    run_id = served.schedule("sweep", grid={"seeds": [3, [0]]})
    assert served.finished(run_id)["message"] == "1 of 2 runs failed"
    refused, finished = json.loads(served.of_run("artifacts", run_id)[0]["data"])
    assert "seeds: input should be a valid list" in refused["result"]
    assert (
        finished["bc"]
        == json.loads((served.project / "data/report/metrics.json").read_text())["bc"]["iqm_return"]
    )


def test_a_reproduce_check_runs_from_its_deployment(served):
    assert (
        served.finished(served.schedule("reproduce"))["message"]
        == "Reproduced: 21 of 21 outputs have the same bytes."
    )


def folder_of(process):
    try:
        return process.cwd()
    except psutil.NoSuchProcess:
        return ""


def test_cancelling_ends_the_processes_and_removes_the_worktree(served):
    run_id = served.schedule("run", overrides={"other": {"experiments.bc.steps": 10**8}})

    def training():
        started = psutil.Process(served.process.pid).children(recursive=True)
        return list(served.temporary.glob("*/files/tree/data/policies/.bc-0.partial")) and [
            each for each in started if folder_of(each).startswith(str(served.temporary))
        ]

    processes = wait_for(training)
    served.api(f"/flow_runs/{run_id}/set_state", {"state": {"type": "CANCELLING"}})
    assert served.finished(run_id)["type"] == "CANCELLED"
    states = {name: each["state_name"] for name, each in served.tasks(run_id, 8).items()}
    assert states["train@bc-0"] == "Cancelled"
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in processes))
    wait_for(
        lambda: len(run("git", "worktree", "list", cwd=served.project).stdout.splitlines()) == 1
    )


def test_edits_survive_a_restart_and_a_schedule_fires_after_it(served):
    """The schedule's revision does not exist, so that its run is over at once."""
    edits = {"tags": ["mine"], "description": "Nightly.", "parameters": {"revision": "main"}}
    limit = {"concurrency_limit": 3, "concurrency_options": {"collision_strategy": "CANCEL_NEW"}}
    path = f"/deployments/{served.deployment('run')['id']}"
    served.api(path, edits | limit, "PATCH")
    schedule = {"schedule": {"interval": 10}, "parameters": {"revision": "nowhere"}, "active": True}
    served.api(f"{path}/schedules", [schedule])
    served.stop()
    restarted = datetime.now(UTC)
    served.start()
    kept = served.deployment("run")
    assert {key: kept[key] for key in edits} == edits
    assert kept["global_concurrency_limit"]["limit"] == 3
    assert kept["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"
    fired = {
        "state": {"type": {"any_": ["FAILED"]}},
        "expected_start_time": {"after_": restarted.isoformat()},
    }
    first, *_ = wait_for(lambda: served.api("/flow_runs/filter", {"flow_runs": fired}))
    assert first["auto_scheduled"]
    assert "nowhere: is no commit" in first["state"]["message"]


def test_one_flow_to_a_tree(served):
    with demograft.Pipeline(served.project), pytest.raises(DemograftError, match="another flow"):
        demograft.Pipeline(served.project).__enter__()
