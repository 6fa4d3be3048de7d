import csv
import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.ros_harness import LOOPBACK_ONLY, needs_namespaces

import mbmrl_ros
from mbmrl_ros.cli import main
from mbmrl_ros.robot.mjcf import resolve_mjcf_path
from mbmrl_ros.utils.files import get_resource_path

SMALL_SWEEP = ("steps:=40", "fault_step:=10", "episodes:=2", "k:=0,auto", "adapter:=blend,none")
RAY_CLUSTER_SCRIPT = """
set -e
export RAY_AUTH_TOKEN=only-for-this-test
ray="$1 -m ray.scripts.scripts start --node-ip-address 127.0.0.1 --num-cpus 1 --disable-usage-stats"
ray="$ray --object-store-memory 100000000"
$ray --head --port 6379 --include-dashboard false >&2
$ray --address 127.0.0.1:6379 >&2
python=$1; shift
$python -m mbmrl_ros sweep --ray 127.0.0.1:6379 --json "$@"
"""


@pytest.mark.slow
def test_sweep_matches_eval_and_resumes_from_a_truncated_file(mbmrl):
    results = mbmrl("sweep", *SMALL_SWEEP, "--workers", 2, "--json")
    assert [(cell["adapter"], cell["k"]) for cell in results] == [
        ("blend", 0.0),
        ("blend", "auto"),
        ("none", None),
    ]
    eval_result = mbmrl("eval", *SMALL_SWEEP[:3], "adapter:=blend", "k:=auto", "--json")
    assert results[1]["episodes"] == eval_result["episodes"]
    with Path("runs/sweep/results.csv").open() as file:
        assert float(list(csv.DictReader(file))[1]["total_mean"]) == eval_result["total"]["mean"]

    episodes_path = Path("runs/sweep/episodes.jsonl")
    episodes_path.write_bytes(episodes_path.read_bytes()[:-300])
    assert mbmrl("sweep", *SMALL_SWEEP, "--workers", 1, "--json") == results
    assert len(episodes_path.read_text().splitlines()) == 6
    assert "delay = 0, not 5" in mbmrl("sweep", *SMALL_SWEEP, "delay:=5", fails=True)


@pytest.mark.slow
def test_sweep_of_the_follow_task_reports_tracking_errors(mbmrl):
    arguments = ("config:=go2", "cmd_vel:=0.5", "steps:=10", "episodes:=1", "k:=0", "--workers", 1)
    assert "yaw-rate error" in mbmrl("sweep", *arguments)
    with Path("runs/sweep/results.csv").open() as file:
        assert 0.1 < float(next(csv.DictReader(file))["speed_error_mean"]) < 0.6
    assert "cmd_vel = 0.5, not 1" in mbmrl("sweep", *arguments, "cmd_vel:=1", fails=True)


@pytest.fixture
def in_process(monkeypatch):
    """Runs a sweep's jobs without the start-up time of a worker."""
    monkeypatch.setattr("mbmrl_ros.api.sweep.run_locally", lambda run, jobs, _: map(run, jobs))


@pytest.mark.slow
def test_fault_study_gives_the_same_results_from_python_and_the_command(mbmrl, in_process):
    settings = {"config": "go2", "steps": 45, "fault_step": 20, "episodes": 1, "iterations": 0}
    results = mbmrl_ros.sweep(
        "study",
        joint=[2, "RR_calf_joint"],
        fault=["dead", "weak"],
        adapter=["blend", "none"],
        **settings,
    )
    assert [(cell["joint"], cell["fault"], cell["adapter"]) for cell in results] == [
        (joint, fault, adapter)
        for joint in ("FL_calf_joint", "RR_calf_joint")
        for fault in ("dead", "weak")
        for adapter in ("blend", "none")
    ]
    assert len({cell["energy"]["mean"] for cell in results}) == len(results)
    assert 0.1 < results[0]["noticed_after"]["mean"] < 0.5
    assert {path.name for path in Path("study").glob("*.png")} == {
        "joint_by_fault.png",
        "adapters.png",
    }
    assert re.search(r"\nall +weak +none +2 +1.00 ", Path("study/table.txt").read_text())
    with Path("study/results.csv").open() as file:
        row = list(csv.DictReader(file))[5]
    assert (row["joint"], row["fault"], row["up_fraction"]) == ("RR_calf_joint", "dead", "1.0")
    assert float(row["energy_mean"]) == results[5]["energy"]["mean"]

    arguments = [f"{name}:={value}" for name, value in settings.items()]
    arguments += ["joint:=RR_calf_joint", "adapter:=none", "--json"]
    assert mbmrl("eval", *arguments)["episodes"] == results[5]["episodes"]
    assert mbmrl("sweep", *arguments, "--fault", "weak", "--out", "study") == [results[7]]
    assert len(Path("study/episodes.jsonl").read_text().splitlines()) == len(results)


@pytest.mark.slow
def test_version_2_store_of_this_release_resumes_without_losing_an_episode(mbmrl, in_process):
    settings = {"steps": 410, "k": 0, "iterations": 0, "adapter": "none", "episodes": 1}
    scenarios = ["", "weakened", "payload"]
    expected = mbmrl_ros.sweep("old", scenario=scenarios, **settings)
    header_path = Path("old/sweep.json")
    header = json.loads(header_path.read_text()) | {"format_version": 2, "joint": "1"}
    header["scenario 'weakened'"] = header.pop("scenario 'weakened' on bthigh")
    del header["robot"]["plant"]  # An empty section, as if it had been added since.
    header_path.write_text(json.dumps(header))
    episodes_path = Path("old/episodes.jsonl")
    records = [json.loads(line) for line in episodes_path.read_text().splitlines()]
    for record in records:
        del record["response"], record["cell"]["joint"], record["cell"]["fault"]
    old_content = "".join(json.dumps(record) + "\n" for record in records)
    episodes_path.write_text(old_content)

    for _ in range(2):
        *results, added = mbmrl_ros.sweep("old", scenario=[*scenarios, "healthy"], **settings)
        assert [cell["episodes"] for cell in results] == [cell["episodes"] for cell in expected]
        assert [cell["responses"] for cell in results] == 3 * [[None]]
        assert (results[0]["energy"]["mean"], added["energy"]["mean"] > 0) == (None, True)
        assert episodes_path.read_text().removeprefix(old_content).count("\n") == 1
        assert json.loads(header_path.read_text())["format_version"] == 3


@pytest.mark.slow
def test_formula_stays_text_in_the_csv_file_and_the_plots(mbmrl, in_process):
    Path("=$1^$.yaml").write_text("2: {$joint: 0}")
    arguments = ("steps:=5", "episodes:=1", "iterations:=0", "k:=0,1", "joint:=0,1")
    output = mbmrl("sweep", *arguments, "scenario:==$1^$.yaml")
    assert "joint_by_fault.png and reward_by_k.png are in" in output
    with Path("runs/sweep/results.csv").open() as file:
        assert next(csv.DictReader(file))["scenario"] == "'=$1^$.yaml"


def test_class_of_the_main_module_is_rejected(monkeypatch):
    adapter = type("Custom", (mbmrl_ros.BlendAdapter,), {"__module__": "__main__"})
    monkeypatch.setattr("__main__.Custom", adapter, raising=False)
    with pytest.raises(mbmrl_ros.MbmrlError, match="cannot import __main__:Custom"):
        mbmrl_ros.sweep("study", adapter=["blend", adapter])


@pytest.mark.slow
def test_changed_scenario_file_conflicts_with_stored_results(mbmrl):
    arguments = (
        "sweep",
        "steps:=5",
        "episodes:=1",
        "k:=0",
        "scenario:=custom.yaml",
        "--workers",
        1,
    )
    Path("custom.yaml").write_text("2: {bshin: 0}")
    assert "(b) after: mean" in mbmrl(*arguments)
    Path("custom.yaml").write_text("2: {bshin: 0.5}")
    assert "choose another --out" in mbmrl(*arguments, fails=True)


@pytest.mark.slow
def test_changed_robot_conflicts_with_stored_results(mbmrl, robot):
    arguments = ("sweep", "steps:=5", "episodes:=1", "k:=0", "robot:=custom.yaml", "--workers", 1)
    description = get_resource_path("robot", robot.name).read_text()
    model = resolve_mjcf_path(robot.mjcf).read_text()
    Path("custom.yaml").write_text(description.replace(robot.mjcf, "custom.xml"))
    Path("custom.xml").write_text(model)
    # A failed sweep stores no results, so it does not conflict with the next one.
    assert main([*map(str, arguments), "checkpoint:=paper"]) == 1
    mbmrl(*arguments)
    Path("custom.xml").write_text(model.replace('settotalmass="14"', 'settotalmass="40"'))
    assert "choose another --out" in mbmrl(*arguments, fails=True)


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")
@needs_namespaces
@pytest.mark.slow
def test_two_node_ray_cluster_matches_local_results(mbmrl):
    command = [
        *LOOPBACK_ONLY,
        "sh",
        "-c",
        RAY_CLUSTER_SCRIPT,
        "sh",
        sys.executable,
        *SMALL_SWEEP,
        "--out",
        "on_ray",
    ]
    process = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == mbmrl("sweep", *SMALL_SWEEP, "--json")
