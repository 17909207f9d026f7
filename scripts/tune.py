"""Search from a checkout: python scripts/tune.py task=sentiment --trials 12"""

from pathlib import Path

from nlp_lstm.cli.process import run_as_process
from nlp_lstm.cli.tune import main

if __name__ == "__main__":
    run_as_process(lambda: main(conf=Path(__file__).resolve().parents[1] / "conf"))
