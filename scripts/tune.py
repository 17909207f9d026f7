"""Search for the settings with the best validation score. Repeat the command to continue a search."""

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

from nlp_lstm.checks import check_integer
from nlp_lstm.cli.train import explaining_errors
from nlp_lstm.errors import UserError

_CONF = Path(__file__).resolve().parents[1] / "conf"
_EXAMPLES = """\
examples:
  %(prog)s task=sentiment data.train=reviews.csv --trials 12
  %(prog)s task=lm data.train=book.txt model.hidden_size=256 cell=lstm,gru
  %(prog)s experiment=ud_pos --only 'optimizer.lr=tag(log,interval(1e-3,3e-2))'
"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=_EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "settings",
        nargs="*",
        metavar="KEY=VALUE",
        help="as for train.py; one with several values is searched",
    )
    parser.add_argument("--trials", type=int, default=20, metavar="N", help="in all (default: 20)")
    parser.add_argument("--only", action="store_true", help="leave out the task's ready search space")
    options = parser.parse_intermixed_args(argv)
    return explaining_errors(lambda: _search(options.settings, options.trials, options.only))


def _search(settings: Sequence[str], trials: int, only: bool) -> int:
    check_integer("--trials", trials)
    if importlib.util.find_spec("optuna") is None:
        raise UserError(
            'A search needs Optuna, from the extra `tune`. In the checkout, run: pip install ".[tune]"'
        )
    from nlp_lstm.cli.search import Search
    from nlp_lstm.training.signals import Interrupted

    search = Search(settings, _CONF, only)
    try:
        search.run(trials)
    except Interrupted as interruption:
        print(f"{interruption} To continue, repeat the command.", file=sys.stderr)
        return interruption.exit_code
    search.report()
    return 0


if __name__ == "__main__":
    sys.exit(main())
