import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_every_folder_of_source_is_a_listed_package():
    folders = {path.parent.relative_to(ROOT) for path in (ROOT / "nlp_lstm").rglob("*.py")}
    assert set(SETUPTOOLS["packages"]) == {".".join(folder.parts) for folder in folders} | {"nlp_lstm.conf"}
    assert all((ROOT / folder / "__init__.py").exists() for folder in [*folders, "conf"])


def test_every_configuration_file_is_shipped():
    conf = ROOT / "conf"
    shipped = {path for pattern in SETUPTOOLS["package-data"]["nlp_lstm.conf"] for path in conf.glob(pattern)}
    present = {path for path in conf.rglob("*") if path.is_file() and path.suffix not in (".py", ".pyc")}
    assert shipped == present
