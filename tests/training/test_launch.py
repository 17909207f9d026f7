"""Each way to start several ranks: `trainer.devices`, torchrun and SLURM, all on this machine's loopback."""

import os
import subprocess
import sys

import pytest

from scripts.checks.commands import CHECKOUT, INSTALLED, check_torchrun, launched
from scripts.checks.forks import PATIENCE, ROOT, Forks, free_port
from scripts.checks.forks import train as train_on
from scripts.checks.runs import Run
from scripts.checks.tasks import CASES, TWENTY_PLAIN_STEPS


def test_devices_starts_its_own_ranks_and_sigterm_ends_them_all(tiny_lm, tmp_path):
    settings = [*tiny_lm, "trainer.devices=2", "trainer.max_epochs=100000"]
    with launched([*INSTALLED, *settings], tmp_path) as job:
        assert any("validation" in line for line in job.stdout)
        job.terminate()
        messages = job.communicate(timeout=PATIENCE)[0]
        assert job.returncode == 143
        with pytest.raises(ProcessLookupError):
            os.killpg(job.pid, 0)
    assert messages.count("resume=true") == 1 and "Traceback" not in messages
    (folder,) = (tmp_path / "runs").iterdir()
    assert Run(folder).saved_step >= 7
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_two_torchrun_nodes_that_share_no_files_match_one_device(tmp_path):
    check_torchrun(tmp_path, CASES["lm"], 1, CHECKOUT)


def srun_tasks(nodes, per_node):
    """What `srun --ntasks=N` gives each task, in an allocation that is larger than the step."""
    step = {
        "SLURM_JOB_NAME": "interactive",
        "SLURM_NNODES": "9",
        "SLURM_NTASKS": str(nodes * per_node),
        "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
        "SLURM_STEP_NUM_NODES": str(nodes),
        "SLURM_STEP_NUM_TASKS": str(nodes * per_node),
        "SLURM_STEP_TASKS_PER_NODE": f"{per_node}(x{nodes})",
        "MASTER_PORT": str(free_port()),
    }
    return [
        step
        | {
            "SLURM_PROCID": str(task),
            "SLURM_NODEID": str(task // per_node),
            "SLURM_LOCALID": str(task % per_node),
        }
        for task in range(nodes * per_node)
    ]


@pytest.fixture
def settings(tmp_path):
    plain = [*CASES["lm"].small_run(tmp_path, dropout=0), *TWENTY_PLAIN_STEPS, "data.batch_size=5"]
    return [*plain, f"run_dir={tmp_path / 'run'}"]


def test_the_tasks_of_srun_train_one_run(settings, tmp_path):
    Forks([(settings, task) for task in srun_tasks(2, 2)]).finish()
    Run(tmp_path / "run").assert_agrees(train_on(tmp_path / "one", settings))


def test_only_the_first_task_of_srun_speaks(settings):
    tasks = [([*settings, "optimizer.lr=1e6"], task) for task in srun_tasks(1, 2)]
    assert Forks(tasks).finish([1, 1]).count("Training diverged") == 1


def test_an_allocation_without_srun_waits_for_no_other_task(train, monkeypatch):
    for name, value in {"SLURM_JOB_NAME": "job", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}.items():
        monkeypatch.setenv(name, value)
    assert train("trainer.max_steps=1", "logger.plots=false").saved_step == 1


@pytest.mark.parametrize(
    ("variables", "setting", "advice"),
    [
        ({"SLURM_STEP_TASKS_PER_NODE": "3,1"}, "seed=1", "Set --ntasks-per-node"),
        ({}, "trainer.devices=4", "started 2 rank(s) on each of 2 node(s)"),
        ({}, "trainer.num_nodes=3", "started 2 rank(s) on each of 2 node(s)"),
        ({"SLURM_STEP_NUM_TASKS": "1"}, "trainer.num_nodes=2", "torchrun or srun"),
    ],
)
def test_ranks_that_would_never_come_are_refused(train, monkeypatch, capsys, variables, setting, advice):
    for name, value in (srun_tasks(2, 2)[0] | variables).items():
        monkeypatch.setenv(name, value)
    train(setting, exit_code=1)
    assert advice in capsys.readouterr().err


def test_nodes_with_other_files_or_settings_are_refused(settings, tmp_path):
    (tmp_path / "other.txt").write_text("ash elm\n")
    first, second = srun_tasks(2, 1)
    other = [*settings, f"data.val={tmp_path / 'other.txt'}", "model.hidden_size=8"]
    messages = Forks([(settings, first), (other, second)]).finish([1, 1])
    assert "model.hidden_size is 16 on rank 0 and 8 on rank 1" in messages
    assert "the validation data differs" in messages
    assert not (tmp_path / "run").exists()


def test_a_node_without_the_data_ends_the_job(settings, tmp_path):
    first, second = srun_tasks(2, 1)
    messages = Forks([(settings, first), ([*settings, f"data.val={tmp_path / 'no'}"], second)]).finish([1, 1])
    assert "There is no file or folder" in messages and "Another rank has ended" in messages


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_the_batch_script_hands_srun_a_command_that_resumes(train_command, tmp_path, capsys):
    (srun := tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    srun.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_JOB_ID": "41", "SLURM_CPUS_PER_TASK": "3"}
    script = ["bash", ROOT / "scripts/train.sbatch", "data.train=my book.txt"]
    words = subprocess.check_output(script, env=environment, text=True).splitlines()
    assert words[:3] == ["--kill-on-bad-exit=1", "--cpus-per-task=3", "nlp-lstm-train"]
    assert train_command(*words[3:], "--cfg") == 0
    printed = capsys.readouterr().out
    assert all(line in printed for line in ("run_dir: runs/slurm_41", "resume: true", "train: my book.txt"))
