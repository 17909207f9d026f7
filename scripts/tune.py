"""Search from a checkout: python scripts/tune.py task=sentiment --trials 12"""

import sys
from pathlib import Path

from nlp_lstm.cli.tune import main

if __name__ == "__main__":
    sys.exit(main(conf=Path(__file__).resolve().parents[1] / "conf"))
