import pytest

from scripts.checks.runs import Run


@pytest.fixture
def train(train_command, tiny_lm, tmp_path):
    """Train the tiny language model in this process, into the folder `name`."""

    def run(*arguments, name="run", exit_code=0):
        assert train_command(*tiny_lm, f"run_dir={tmp_path / name}", *arguments) == exit_code
        return Run(tmp_path / name)

    return run


@pytest.fixture
def read_run():
    return Run
