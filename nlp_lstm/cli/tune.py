"""Search for the settings with the best validation score. Repeat the command to continue a search."""

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from nlp_lstm.checks import check_integer
from nlp_lstm.cli.process import importing, run_as_process
from nlp_lstm.cli.train import add_config_dir, explaining_errors
from nlp_lstm.errors import missing_extra

_EXAMPLES = """\
examples:
  %(prog)s task=sentiment data.train=reviews.csv --trials 12
  %(prog)s task=lm data.train=book.txt model.hidden_size=256 cell=lstm,gru
  %(prog)s experiment=ud_pos --only 'optimizer.lr=tag(log,interval(1e-3,3e-2))'
"""


def main(argv: Sequence[str] | None = None, conf: Path | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=_EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "settings",
        nargs="*",
        metavar="KEY=VALUE",
        help="as for nlp-lstm-train; one with several values is searched",
    )
    parser.add_argument("--trials", type=int, default=20, metavar="N", help="in all (default: 20)")
    parser.add_argument("--only", action="store_true", help="leave out the task's ready search space")
    add_config_dir(parser, conf)
    options = parser.parse_intermixed_args(argv)
    return explaining_errors(
        lambda: _search(options.settings, options.config_dir, options.trials, options.only)
    )


def _search(settings: Sequence[str], conf: Path | None, trials: int, only: bool) -> int:
    check_integer("--trials", trials)
    if importlib.util.find_spec("optuna") is None:
        raise missing_extra("A search", "optuna", "tune")
    with importing():
        from nlp_lstm.cli.search import Search
        from nlp_lstm.training.signals import Interrupted

    search = Search(settings, conf, only)
    try:
        search.run(trials)
    except Interrupted as interruption:
        print(f"{interruption} To continue, repeat the command.", file=sys.stderr)
        return interruption.exit_code
    search.report()
    return 0


def command() -> NoReturn:
    run_as_process(main)
