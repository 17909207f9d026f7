"""The training command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nlp_lstm.cli.overrides import compose
from nlp_lstm.errors import UserError

_EXAMPLES = """\
examples:
  %(prog)s task=lm
  %(prog)s task=lm data.train=book.txt tokenizer=char model.hidden_size=512
  %(prog)s task=sentiment data.train=reviews.csv
  %(prog)s experiment=ptb_small trainer.devices=2 run_dir=runs/ptb resume=true
"""


def main(argv: Sequence[str] | None = None, conf: Path | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Train a model.", epilog=_EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("--cfg", action="store_true", help="print every setting with its value, and exit")
    arguments = parser.parse_intermixed_args(argv)
    rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_PROCID", "0")
    try:
        config = compose(arguments.settings, conf)
        if arguments.cfg:
            print(OmegaConf.to_yaml(config, resolve=True), end="")
            return 0
        # Imported late, so that help and a misspelt key do not wait for torch.
        from nlp_lstm.cli.training_run import run

        return run(config, speaks=rank == "0")
    except (UserError, OmegaConfBaseException) as error:
        print(f"error{'' if rank == '0' else f' on rank {rank}'}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
