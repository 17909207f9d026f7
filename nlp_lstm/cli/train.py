"""The training command."""

import argparse
import io
import logging
import os
import stat
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TextIO

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nlp_lstm.cli.overrides import compose
from nlp_lstm.cli.overview import OverviewParser
from nlp_lstm.cli.process import importing, run_as_process
from nlp_lstm.errors import UserError

_EXAMPLES = """\
examples:
  %(prog)s task=lm
  %(prog)s task=lm data.train=book.txt tokenizer=char model.hidden_size=512
  %(prog)s task=sentiment data.train=reviews.csv
  %(prog)s experiment=ptb_small trainer.devices=2 run_dir=runs/ptb resume=true
  %(prog)s -m task=tagging cell=lstm,gru seed=1,2,3
"""


def main(argv: Sequence[str] | None = None, conf: Path | None = None) -> int:
    parser = OverviewParser(
        description="Train a model. To use it afterwards, see nlp-lstm --help.",
        epilog=_EXAMPLES,
        add_help=False,
    )
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="settings; see below")
    # Shown once all is parsed, so that it lists what --config-dir holds.
    parser.add_argument("-h", "--help", action="store_true", help="show this help, and exit")
    parser.add_argument("--cfg", action="store_true", help="print every setting with its value, and exit")
    parser.add_argument(
        "-m",
        "--multirun",
        action="store_true",
        help="train every combination of values such as cell=lstm,gru",
    )
    add_config_dir(parser, conf)
    options = parser.parse_intermixed_args(argv)
    if options.help:
        parser.conf = options.config_dir
        parser.print_help()
        return 0
    if options.cfg and options.multirun:
        parser.error("--cfg prints the settings of one run, so it cannot go with --multirun")
    return explaining_errors(lambda: _train(options))


def add_config_dir(parser: argparse.ArgumentParser, conf: Path | None) -> None:
    parser.add_argument("--config-dir", type=Path, default=conf, metavar="DIR", help="your own copy of conf/")


def _train(options: argparse.Namespace) -> int:
    # The imports are late, so that help and a misspelt key do not wait for torch.
    if options.multirun:
        with importing():
            from nlp_lstm.cli.grid import run_grid

        return run_grid(options.settings, options.config_dir)
    config = compose(options.settings, options.config_dir)
    if options.cfg:
        print(OmegaConf.to_yaml(config, resolve=True), end="")
        return 0
    with importing():
        from nlp_lstm.cli.training_run import run

    return run(config, speaks=_rank() == "0")


def explaining_errors(command: Callable[[], int]) -> int:
    """Run a command that trains, and return its exit code."""
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # It talks of its font cache as it is imported.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A sample may not fit the terminal's encoding.
    if sys.stdout and sys.stderr and (sys.stdout, sys.stderr) == (sys.__stdout__, sys.__stderr__):
        sys.stdout, sys.stderr = _outliving_its_reader(sys.stdout), _outliving_its_reader(sys.stderr)
    try:
        return command()
    except (UserError, OmegaConfBaseException) as error:
        print(f"error{'' if _rank() == '0' else f' on rank {_rank()}'}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


class _Pipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _outliving_its_reader(stream: TextIO) -> TextIO:
    """A run goes on, and saves its model, after a reader such as `head` has closed the pipe."""
    if not stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode):
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)


def _rank() -> str:
    return os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_PROCID", "0")


def command() -> NoReturn:
    run_as_process(main)


if __name__ == "__main__":
    command()
