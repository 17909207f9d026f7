"""Train from a checkout: python train.py task=lm"""

from pathlib import Path

from nlp_lstm.cli.process import run_as_process
from nlp_lstm.cli.train import main

if __name__ == "__main__":
    run_as_process(lambda: main(conf=Path(__file__).resolve().parent / "conf"))
