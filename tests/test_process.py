"""How a command's process starts and ends."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import atexit, gc, sys, threading
from nlp_lstm.cli.process import importing, run_as_process

def main():
    with importing():
        import decimal
    assert gc.isenabled() and gc.get_freeze_count()
    atexit.register(print, "handler", end="")
    threading.Thread(target=lambda: (threading.main_thread().join(), print("thread", end=" "))).start()
    return int(sys.argv[1])

run_as_process(main)
"""


@pytest.mark.parametrize(("argument", "code"), [("0", 0), ("143", 143), ("no number", 1)])
def test_the_exit_keeps_the_code_the_threads_the_handlers_and_the_output(argument, code):
    buffered = {**os.environ, "PYTHONUNBUFFERED": ""}
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT, argument], capture_output=True, text=True, env=buffered
    )
    assert (run.returncode, run.stdout) == (code, "thread handler")
    assert ("ValueError" in run.stderr) == (code == 1)
