"""User-defined adapters and tasks, loaded from modules in the working directory."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest
from support.training import TINY_ARGUMENTS, TINY_SETTINGS

import mbmrl_ros
from mbmrl_ros.adaptation import load_adapter_class
from mbmrl_ros.config.plugins import ADAPTERS
from mbmrl_ros.models.storage import load_checkpoint

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
ADAPTER = "adapter:=two_step:TwoStepAdapter"
TASK = "task:=backward:BackwardTask"
SHORT_EPISODE = ("steps:=60", "fault_step:=30")
CUSTOM_MODULE_SOURCE = """
from mbmrl_ros import Adapter, FollowTask
class AbstractAdapter(Adapter): pass
class CustomTask(FollowTask): pass
"""


class CountingAdapter(mbmrl_ros.Adapter):
    call_count = 0

    def adapt(self, newest):
        CountingAdapter.call_count += 1


def unload_plugin_modules():
    for name in ("two_step", "backward", "custom"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def plugin_modules(in_scratch_directory, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for path in EXAMPLES_DIRECTORY.glob("*.py"):
        shutil.copy(path, ".")
    Path("custom.py").write_text(CUSTOM_MODULE_SOURCE)
    yield
    unload_plugin_modules()


def edit_module(module, old, new):
    unload_plugin_modules()
    Path(module).write_text(Path(module).read_text("utf-8").replace(old, new), "utf-8")


def test_every_builtin_adapter_name_resolves():
    assert all(issubclass(load_adapter_class(name), mbmrl_ros.Adapter) for name in ADAPTERS)


@pytest.mark.slow
def test_example_adapter_compensates_for_a_reversed_motor(mbmrl):
    arguments = ("eval", "faults:=bthigh=-1", "steps:=200", "--json")
    adapted_reward, baseline_reward = (
        mbmrl(*arguments, name)["total"]["mean"] for name in (ADAPTER, "adapter:=none")
    )
    assert adapted_reward > baseline_reward + 300


@pytest.mark.slow
def test_example_task_runs_backward_with_the_paper_config():
    settings = {"config": "paper", "task": "backward:BackwardTask"}
    controller = mbmrl_ros.Controller(**settings)
    environment = gymnasium.make("mbmrl/DisabledJoint-v0", **settings)
    observation, _ = environment.reset(seed=0)
    for _ in range(150):
        observation, *_ = environment.step(controller.act(observation))
    assert observation[17] < -0.5


def test_adapter_accepts_a_class_object():
    controller = mbmrl_ros.Controller(adapter=CountingAdapter)
    for _ in range(3):
        controller.act([0] * 20)
    assert CountingAdapter.call_count == 2


@pytest.mark.parametrize(
    ("argument", "expected_error"),
    [
        ("adapter:=nowhere:Thing", "No module named 'nowhere'"),
        ("adapter:=custom:Missing", "has no attribute 'Missing'"),
        ("adapter:=custom:CustomTask", "not a subclass of mbmrl_ros.Adapter"),
        ("adapter:=custom:AbstractAdapter", "lacks adapt"),
        ("adapter:=lab/custom.py:AbstractAdapter", "my_package.my_module:MyClass"),
        ("adapter:=two_step", "module:Class"),
        ("adapter:=broken:Thing", "SyntaxError"),
        (TASK, "trained for task:=run"),
    ],
)
@pytest.mark.parametrize("command", [["eval"], ["sweep"], ["run", "eval"]])
def test_invalid_plugin_fails_before_running(mbmrl, command, argument, expected_error):
    Path("broken.py").write_text("def")
    assert expected_error in mbmrl(*command, argument, fails=True)


def test_task_with_data_dependent_branch_is_rejected(mbmrl):
    edit_module("backward.py", "-travel[..., 0]", "-travel[..., 0] if travel[..., 0] < 0 else 0")
    assert "cannot branch" in mbmrl("eval", "config:=paper", TASK, fails=True)


@pytest.mark.parametrize("command", ["eval", "train"])
def test_task_that_reduces_over_the_batch_is_rejected(mbmrl, command):
    edit_module("backward.py", ".sum(-1)", ".sum()")
    assert "work on the last axis" in mbmrl(command, "config:=paper", TASK, fails=True)


@pytest.mark.slow
def test_sweep_workers_import_plugins_but_stored_results_do_not(mbmrl):
    arguments = (
        "config:=paper",
        "samples:=32",
        *SHORT_EPISODE,
        "episodes:=1",
        ADAPTER,
        TASK,
        "--json",
    )
    (cell,) = mbmrl("sweep", *arguments, "--workers", 1)
    assert cell["episodes"] == mbmrl("eval", *arguments)["episodes"]
    edit_module("two_step.py", "once - descent.step(once)", "once")
    assert "the source of two_step:TwoStepAdapter" in mbmrl("sweep", *arguments, fails=True)

    header_path = Path("runs/sweep/sweep.json")
    header_path.write_text(json.dumps(json.loads(header_path.read_text()) | {"release": "0.0.1"}))
    unload_plugin_modules()
    assert mbmrl("sweep", *arguments[:2], "--json") == [cell]
    assert not {"two_step", "backward"} & sys.modules.keys()


@pytest.mark.slow
def test_custom_task_trains_and_its_checkpoint_imports_no_plugin(mbmrl, robot):
    edit_module("backward.py", "return []", "return [motion.velocities[..., :1]]")
    mbmrl("train", *TINY_ARGUMENTS, "planned_episodes:=1", ADAPTER, TASK)
    checkpoint_argument = "checkpoint:=runs/model.npz"
    assert len(mbmrl("eval", checkpoint_argument, TASK, *SHORT_EPISODE, "--json")["episodes"]) == 1

    unload_plugin_modules()
    assert load_checkpoint("runs/model.npz", robot).task == "backward:BackwardTask"
    assert f"trained for {TASK}" in mbmrl("eval", checkpoint_argument, fails=True)
    assert "policy reads" in mbmrl("train", checkpoint_argument, "--out", "tuned.npz", fails=True)
    assert not {"two_step", "backward"} & sys.modules.keys()

    edit_module("backward.py", "[motion.velocities[..., :1]]", "[]")
    assert "policy reads" in mbmrl("eval", checkpoint_argument, TASK, fails=True)


@pytest.mark.slow
def test_actor_critic_is_fine_tuned_to_another_task(mbmrl, robot):
    mbmrl("train", "checkpoint:=default", *TINY_ARGUMENTS, "rounds:=1", "planned_episodes:=1", TASK)
    assert load_checkpoint("runs/model.npz", robot).task == "backward:BackwardTask"


def test_training_rejects_a_class_defined_in_main():
    with pytest.raises(mbmrl_ros.MbmrlError, match="move it to a module"):
        mbmrl_ros.train("model.npz", task="__main__:CustomTask")


def test_resume_file_imports_no_plugin(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mbmrl_ros.training.progress.format_number", raise_interrupt)
        mbmrl_ros.train("runs/model.npz", task="backward:BackwardTask", **TINY_SETTINGS)
    unload_plugin_modules()
    with pytest.raises(mbmrl_ros.MbmrlError, match="unfinished run with other settings"):
        mbmrl_ros.train("runs/model.npz", **TINY_SETTINGS)
    assert "backward" not in sys.modules


@pytest.mark.parametrize(
    "arguments",
    [
        ("config:=paper", "samples:=32", ADAPTER, TASK),
        ("config:=go2", "guide:=false", "task:=custom:CustomTask"),
    ],
)
@pytest.mark.slow
def test_nodes_import_plugins_but_bag_loading_does_not(graph, mbmrl, arguments):
    run = graph.start_mbmrl("run", "eval", "bag:=bag", *SHORT_EPISODE, *arguments)
    assert run.wait_for_exit() == 0, run.output
    bag = mbmrl_ros.load_bag("bag")
    assert len(mbmrl("analyze", "bag", "--json")["runs"]) == 1
    assert arguments[-1].removeprefix("task:=") in mbmrl.warnings
    assert not {"two_step", "backward", "custom"} & sys.modules.keys()

    in_process_reward = mbmrl("eval", *SHORT_EPISODE, *arguments, "--json")["total"]["mean"]
    assert bag.episodes[0].total == pytest.approx(in_process_reward, rel=1e-4)
    mbmrl("analyze", "bag", arguments[-1])
    assert "task" not in mbmrl.warnings
