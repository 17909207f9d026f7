import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from nlp_lstm.nn import CELL_NAMES

# Passing the input, the cell, attending and joining: forward and backward.
DECODER_STAGES = 8


def test_every_kernel_compiles_for_sm_80_and_sm_90():
    pytest.importorskip("triton")
    # In a process of its own, as this one may have Triton's interpreter in place of its compiler.
    script, environment = (
        Path(__file__).with_name("compile_for_gpus.py"),
        os.environ | {"TRITON_INTERPRET": "0"},
    )
    run = subprocess.run(
        [sys.executable, script], env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    expected = {"sweep": 2 * len(CELL_NAMES), "map_rows": len(CELL_NAMES) + 5 + 2 * DECODER_STAGES}
    assert Counter(run.stdout.splitlines()) == {
        f"sm_{gpu} {name}": count for gpu in (80, 90) for name, count in expected.items()
    }
