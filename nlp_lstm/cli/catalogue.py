"""What `conf/` offers, read from its files alone, so that help needs neither torch nor Hydra."""

from dataclasses import dataclass
from pathlib import Path

from nlp_lstm.errors import UserError

# In a preset's file: the tasks that can read it, its own first. It is not a setting.
SUITS = "suits"
# A wheel holds the folder inside the package, and a checkout beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
_OWN = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.with_name("conf")


@dataclass(frozen=True)
class Entry:
    """One YAML file."""

    # Its first comment.
    summary: str
    # What its `defaults` choose in other groups, such as {"task": "lm", "data": "ptb"}.
    choices: dict[str, str | None]
    suits: list[str]


class Catalogue:
    """Of the folder `conf`, or without it of the one that came with the package."""

    def __init__(self, conf: Path | None) -> None:
        self.folder = conf or _OWN
        if not (self.folder / "train.yaml").is_file():
            raise UserError(f"There is no train.yaml in {self.folder}.")

    def names(self, group: str) -> list[str]:
        return sorted(path.stem for path in (self.folder / group).glob("*.yaml"))

    def presets(self, task: str) -> list[str]:
        """Those that were made for the task, its demo first."""
        own = [name for name in self.names("data") if self.entry("data", name).suits[:1] == [task]]
        demo = self.entry("task", task).choices.get("data")
        return sorted(own, key=lambda name: name != demo)

    def default(self, group: str) -> str | None:
        return self.entry("", "train").choices.get(group)

    def entry(self, group: str, name: str | None) -> Entry:
        """An empty one where there is no such file, which Hydra reports."""
        import yaml  # `nlp-lstm` needs it only for help.

        path = self.folder / group / f"{name}.yaml"
        if name not in self.names(group):
            return Entry("", {}, [])
        try:
            text = path.read_text(encoding="utf-8")
            content = yaml.safe_load(text) or {}
        except (UnicodeError, yaml.YAMLError) as error:
            raise UserError(f"{path} cannot be read: {' '.join(str(error).split())}") from error
        if not isinstance(content, dict):
            raise UserError(f"{path} must hold settings, written KEY: VALUE.")
        comments = (
            line[2:] for line in text.splitlines() if line.startswith("# ") and "@package" not in line
        )
        choices = {
            key.removeprefix("override ").lstrip("/"): choice
            for default in content.get("defaults", [])
            if isinstance(default, dict)
            for key, choice in default.items()
        }
        return Entry(next(comments, ""), choices, content.get(SUITS, []))
