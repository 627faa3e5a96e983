"""The flows, against a real Prefect server on loopback that `flows.serve` starts."""

import json
import re
import subprocess
from datetime import UTC, datetime, timedelta

import httpx
import psutil
import pytest
from helpers import BIN, contents, edit_params, environment, free_port, run, tiny_project, wait_for

import demograft
from demograft import DemograftError
from demograft.base.params_file import read_params
from demograft.project.git import commit_all

pytestmark = pytest.mark.slow

FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
UNUSED_SERVICES = ("FOREMAN", "LATE_RUNS", "PAUSE_EXPIRATIONS", "REPOSSESSOR", "TRIGGERS")


class Served:
    def __init__(self, folder):
        self.project, self.remote, self.port = folder / "study", folder / "remote", free_port()
        self.log, self.temporary = folder / "serve.log", folder / "tmp"
        self.temporary.mkdir()
        self.url = f"http://127.0.0.1:{self.port}/api"
        self.http = httpx.Client(
            trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0)
        )
        self.env = {
            "PREFECT_HOME": str(folder / "prefect"),
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in UNUSED_SERVICES},
            "MUJOCO_GL": "disable",  # Every run's report would draw the same animations.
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
        wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in started), 60)

    def api(self, path, body=None, method=None):
        def answered():
            """503 means that SQLite is locked. Prefect's own client asks again, too."""
            verb = method or ("GET" if body is None else "POST")
            answer = self.http.request(verb, self.url + path, json=body)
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

    def report_link(self, run_id):
        (text,) = (a["data"] for a in self.of_run("artifacts", run_id) if a["key"] == "report")
        return re.search(r"\]\((http://127\.0\.0\.1:\d+/.*?)\)", text)[1]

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
        "report",
        "comparison",
        "scenes-1",
        "rollouts",
        "profile",
        "confidence",
    }
    assert artifacts["comparison"].startswith("data:image/png;base64,")
    assert "up to date" in run("dvc", "status", cwd=served.project).stdout
    address = served.report_link(served.first_run)
    page = (served.project / "data/report/index.html").read_bytes()
    assert served.http.get(address).content == page
    for path in ("/", "/%2e%2e/%2e%2e/config", f"/{'0' * 32}.html"):
        assert served.http.get(address.rpartition("/")[0] + path).status_code == 404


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
    tasks = served.tasks(run_id, 9)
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
        name for name, task in served.tasks(run_id, 11).items() if task["state_name"] != "Cached"
    }
    assert ran == {"check", "evaluate@bc-0", "evaluate_teacher@demos", "report"}
    assert "the mean of 3 episodes" in served.http.get(served.report_link(run_id)).text
    assert "the mean of 2 episodes" in served.http.get(served.report_link(served.first_run)).text

    assert not run("git", "status", "--porcelain", cwd=served.project).stdout
    assert (
        run("git", "rev-parse", "HEAD", cwd=served.project).stdout,
        contents(served.project / "data"),
    ) == (head, before)
    branch = state["message"].removeprefix("Committed on ")
    (page,) = (a["data"] for a in served.of_run("artifacts", run_id) if a["key"] == "result")
    assert f"started from commit `{head[:12]}`" in page
    # The page's commands work after a local run too, and leave the project on its own branch.
    (metrics := served.project / "data/report/metrics.json").write_text("of a local run")
    opened = run("bash", "-c", page.split("```")[1].removeprefix("sh") + "pwd").stdout.split()[-1]
    assert metrics.read_text() == "of a local run"
    assert run("git", "rev-parse", "HEAD", cwd=served.project).stdout == head
    run("git", "checkout", ".", cwd=served.project)
    clone = served.project.with_name("clone")
    run("git", "clone", "--branch", branch, served.project, clone)
    run("dvc", "pull", cwd=clone)
    assert contents(clone / "data") == contents(f"{opened}/data")
    run("git", "worktree", "remove", opened, cwd=served.project)
    assert json.loads((clone / "data/evaluations/bc-0/_metrics.json").read_text())["episodes"] == 3


def test_overrides_are_validated_by_the_form_and_a_sweep_reports_each_point(served):
    with pytest.raises(httpx.HTTPStatusError):
        served.schedule("run", overrides={"rollouts": -1})
    run_id = served.schedule(
        "sweep", grid={"experiments.bc": [{}, read_params(served.project)["experiments"]["bc"]]}
    )
    assert served.finished(run_id)["message"] == "1 of 2 runs failed"
    refused, finished = json.loads(served.of_run("artifacts", run_id)[0]["data"])
    assert refused["result"].startswith("params.yaml: experiments.bc.algorithm: ")
    assert "Traceback" not in served.log.read_text()
    assert (
        finished["bc"]
        == json.loads((served.project / "data/report/metrics.json").read_text())["bc"]["iqm_return"]
    )


def test_a_reproduce_check_runs_from_its_deployment(served):
    """Its default is the commit of the results, which a later one would not give."""
    (served.project / "stages/load.py").write_text("raise SystemExit(3)")
    commit_all(served.project, "Break a stage")
    try:
        message = served.finished(served.schedule("reproduce"))["message"]
    finally:
        run("git", "reset", "--hard", "HEAD~", cwd=served.project)
    assert message == "Reproduced: 23 of 23 outputs have the same bytes."


def folder_of(process):
    try:
        return process.cwd()
    except psutil.NoSuchProcess:
        return ""


def test_cancelling_ends_the_processes_and_keeps_the_checkpoint(served):
    endless = {"experiments.bc.steps": 10**6, "experiments.bc.curve_points": 1000}
    run_id = served.schedule("run", overrides={"other": endless})
    checkpoints = "*/files/tree/data/policies/.bc-0.partial/scratch/[!.]*"
    wait_for(lambda: any(served.temporary.glob(checkpoints)))
    started = psutil.Process(served.process.pid).children(recursive=True)
    processes = [each for each in started if folder_of(each).startswith(str(served.temporary))]
    assert processes
    served.api(f"/flow_runs/{run_id}/set_state", {"state": {"type": "CANCELLING"}})
    assert served.finished(run_id)["type"] == "CANCELLED"
    states = {name: each["state_name"] for name, each in served.tasks(run_id, 9).items()}
    assert states["train@bc-0"] == "Cancelled"
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in processes))
    wait_for(
        lambda: len(run("git", "worktree", "list", cwd=served.project).stdout.splitlines()) == 1
    )

    def stop_at_training(line):
        if re.match("train@bc-0: (Resuming|Training|Cloning)", line):
            raise InterruptedError(line)

    with demograft.Worktree(served.project, "HEAD") as tree:  # as the flow's next run does
        tree.restore_outputs()
        tree.override(endless)
        with pytest.raises(InterruptedError, match="Resuming"):
            demograft.run(tree.root, echo=stop_at_training)


def test_a_work_pools_deployment_is_not_taken_over(served):
    served.api("/work_pools/", {"name": "pool", "type": "process"})
    flow = served.deployment("run")["flow_id"]
    served.api("/deployments/", {"name": "pooled", "flow_id": flow, "work_pool_name": "pool"})
    command = ("python", "-m", "flows.serve", "--name", "pooled")
    done = run(*command, cwd=served.project, status=2, PREFECT_API_URL=served.url, **served.env)
    assert "error: --name pooled: the deployment run/pooled belongs to the work pool" in done.stderr
    assert served.api("/deployments/name/run/pooled")["work_pool_name"] == "pool"


def test_a_restart_keeps_edits_queues_nothing_twice_and_fits_the_form_to_the_study(served):
    def fields():
        schema = served.deployment("run")["parameter_openapi_schema"]
        return set(schema["definitions"]["Overrides"]["properties"])

    def queued():
        own = {"deployments": {"id": {"any_": [served.deployment("run")["id"]]}}}
        return [each for each in served.api("/flow_runs/filter", own) if each["auto_scheduled"]]

    assert "rollouts" in fields()
    # The saved override is wrong, so that the schedule's run is over at once, and names it.
    saved = {"overrides": {"stride": None, "other": {"nothing.here": 1}}}
    edits = {"tags": ["mine"], "description": "Nightly.", "job_variables": {"env": {"A": "b"}}}
    limit = {"concurrency_limit": 3, "concurrency_options": {"collision_strategy": "CANCEL_NEW"}}
    path = f"/deployments/{served.deployment('run')['id']}"
    served.api(path, edits | limit | {"parameters": saved}, "PATCH")
    later = (datetime.now(UTC) + timedelta(minutes=50)).isoformat()
    hourly = {"schedule": {"interval": 3600, "anchor_date": later}, "active": True}
    (schedule,) = served.api(f"{path}/schedules", [hourly | {"parameters": {"overrides": {}}}])
    wait_for(queued)
    served.stop()
    edit_params(served.project, lambda params: params["stages"].update(augment=[]))
    served.env["PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS"] = "2"
    served.start()

    assert fields() == {"episodes", "seeds", "other"}
    kept = served.deployment("run")
    assert {key: kept[key] for key in edits} == edits
    assert [each["id"] for each in kept["schedules"]] == [schedule["id"]]
    assert kept["global_concurrency_limit"]["limit"] == 3
    assert kept["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"
    runs = wait_for(lambda: len(found := queued()) > 1 and found)
    assert len({each["expected_start_time"] for each in runs}) == len(runs)
    due = {"type": "SCHEDULED", "state_details": {"scheduled_time": datetime.now(UTC).isoformat()}}
    served.api(f"/flow_runs/{runs[0]['id']}/set_state", {"state": due, "force": True})
    message = served.finished(runs[0]["id"])["message"]
    assert message.startswith("nothing.here: params.yaml has no section")
    assert "Traceback" not in served.log.read_text()


def test_one_flow_to_a_tree(served):
    with demograft.Pipeline(served.project), pytest.raises(DemograftError, match="another flow"):
        demograft.Pipeline(served.project).__enter__()
