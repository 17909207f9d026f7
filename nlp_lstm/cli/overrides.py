"""KEY=VALUE arguments, as typed, turned into a configuration."""

import difflib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, open_dict

from nlp_lstm.cli.catalogue import SUITS, Catalogue
from nlp_lstm.cli.task_choice import implied_task
from nlp_lstm.errors import UserError

_FILE_KEYS = ("data.train", "data.val", "data.test")
PATH_KEYS = (*_FILE_KEYS, "run_dir", "model.init_from", "model.pretrained_embeddings")


def compose(arguments: Sequence[str], conf: Path | None) -> DictConfig:
    """`conf` is the folder of a checkout; without it the installed configuration is used.

    Composing, unlike `hydra.main`, makes no folders and leaves logging and the arguments alone.
    """
    overrides = [quoted(argument) for argument in arguments]
    if task := implied_task(dict(each.partition("=")[::2] for each in overrides), Catalogue(conf)):
        overrides.insert(0, f"task={task}")
    with configuration(conf):
        try:
            return _composed(overrides)
        except (HydraException, ValueError) as error:  # The latter for a choice such as logger=false.
            raise UserError(_explain(error, overrides)) from error


def _composed(overrides: list[str]) -> DictConfig:
    config = hydra.compose("train", overrides)
    with open_dict(config):
        config.pop(SUITS, None)
    return config


def configuration(conf: Path | None) -> AbstractContextManager[None]:
    return hydra.initialize_config_dir(str(Catalogue(conf).folder.resolve()), version_base="1.3")


def quoted(argument: str) -> str:
    """The argument in Hydra's grammar. Quoting it a second time changes nothing."""
    key, equals, value = argument.partition("=")
    if not equals:
        if not key.startswith("~"):
            raise UserError(f"Settings are written KEY=VALUE, as in task=lm, but got {argument!r}.")
        return argument
    # Every setting is declared, so Hydra's + for a new one could only let a misspelling through.
    key = key.lstrip("+")
    if key not in PATH_KEYS or value == "null":
        return f"{key}={value if _parses(f'{key}={value}') else _literal(value)}"
    if not value:  # Usually an unset shell variable, where falling back to a default would mislead.
        raise UserError(f"{key} is empty. Give a path, or leave the setting out.")
    if value.startswith("[") and value.endswith("]") and key in _FILE_KEYS and not os.path.lexists(value):
        return f"{key}=[{','.join(map(_path, split_paths(value[1:-1])))}]"
    return f"{key}={_path(value)}"


def split_paths(text: str) -> list[str]:
    """The parts between commas. One that is in quotes or in brackets may hold commas of its own."""
    parts = re.findall(r"""\s*('(?:\\.|[^'])*'|"(?:\\.|[^"])*"|\[[^]]*](?=,|$)|[^,]+)""", text)
    return [part.strip() for part in parts]


def _path(text: str) -> str:
    if text[:1] in ("'", '"') and _parses(f"key={text}"):
        return text
    return _literal(os.path.expanduser(text))  # noqa: PTH111 (Path would drop a leading ./ and can raise)


def _literal(text: str) -> str:
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True


def _explain(error: Exception, overrides: list[str]) -> str:
    loader = GlobalHydra.instance().config_loader()
    groups = [group for group in loader.list_groups("") if group not in ("hydra", "__pycache__")]
    choices = []
    for override in overrides:
        key, _, value = override.partition("=")
        if key in groups:
            options = loader.get_group_options(key)
            if value not in options and "," not in value:
                hint = f"{_suggestion(value, options)} Choose from: {', '.join(options)}."
                return f"There is no {key} named {value}.{hint}"
            choices.append(override)

    if ambiguous := re.search(r"Ambiguous value for argument '(.*)'", str(error)):
        return (
            f"{ambiguous[1]} gives several values. For a run with each, add -m; for a list, write [a,b]; "
            "for text with a comma, quote it."
        )
    unknown = re.match(r"Could not override '(.*?)'", str(error))
    if unknown and not isinstance(error, MissingConfigException):
        key = unknown[1]
        if key in groups:
            return f"This task has no {key} to choose."
        known = [*groups, *_keys(_composed(choices))]
        return f"There is no setting {key}.{_suggestion(key, known) or ' --cfg lists them all.'}"
    return str(error).split("\n\n")[0]


def _keys(config: DictConfig, prefix: str = "") -> Iterable[str]:
    for key, value in config.items_ex(resolve=False):
        if isinstance(value, DictConfig):
            if key != "tuned":
                yield from _keys(value, f"{prefix}{key!s}.")
        elif key != "_target_":
            yield f"{prefix}{key!s}"


def _suggestion(typed: str, known: Sequence[str]) -> str:
    # The right name in the wrong group, as in `lr` or `trainer.batch_size`, is as common as a typo.
    # So only the names are compared, and the typed group breaks a tie.
    group, _, name = typed.rpartition(".")
    likeness = {key: difflib.SequenceMatcher(None, key.rpartition(".")[2], name).ratio() for key in known}
    least = max(0.7, max(likeness.values(), default=0) - 0.03)
    matches = [key for key in known if likeness[key] >= least]
    matches = [key for key in matches if key.rpartition(".")[0] == group] or matches
    return f" Did you mean {' or '.join(matches)}?" if matches else ""
