"""Train from a checkout: python train.py task=lm"""

import sys
from pathlib import Path

from nlp_lstm.cli.train import main

if __name__ == "__main__":
    sys.exit(main(conf=Path(__file__).resolve().parent / "conf"))
