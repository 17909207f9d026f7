"""The README's commands, as they stand in the file, and the links between the manual's pages."""

import csv
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest

from nlp_lstm.cli.overrides import compose
from nlp_lstm.data.generated_reviews import generate_reviews

ROOT = Path(__file__).resolve().parent.parent
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [body for named, body in FENCED.findall(page.read_text(encoding="utf-8")) if named == language]


def commands(page):
    lines = "".join(blocks(page, "")).splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


@pytest.fixture
def shell(monkeypatch, capsys):
    """Runs `[echo TEXT |] COMMAND [> FILE]` in this process, which saves importing torch each time."""

    def run(words):
        if words[0] == "echo":
            _, text, pipe, *words = words
            assert pipe == "|"
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{text}\n".encode())))
        program, *arguments = words[:-2] if ">" in words else words
        command = resolve_name(PROJECT["scripts"][program])  # It would end this process.
        assert sys.modules[command.__module__].main(arguments) == 0
        output = capsys.readouterr().out
        if ">" in words:
            Path(words[-1]).write_text(output)
        return output

    return run


def test_the_example_runs_on_a_small_file(shell, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    rows = generate_reviews()["train"][:40]
    (shown,) = blocks(README, "csv")
    with Path("reviews.csv").open("w", newline="") as file:
        file.write(shown)
        csv.writer(file, lineterminator="\n").writerows(rows)

    printed = ""
    for words in commands(README):
        if words[0] == "wandb":  # It needs a terminal, and is what the run itself advises.
            assert shlex.join(words) in printed
        elif words[0] == "pip":
            assert set(words[-1].strip(".[]").split(",")) <= PROJECT["optional-dependencies"].keys()
        elif words[0] not in ("make", "source"):
            printed += shell(words)
    for code in blocks(README, "python"):
        exec(code, {})

    answers = [json.loads(line) for line in Path("answers.jsonl").read_text().splitlines()]
    assert len(answers) == len(rows) + shown.count("\n") - 1 and '{"label": ' in printed
    assert list(tmp_path.glob("*/model.onnx"))
    assert all(Path(path).exists() for path in re.findall("`(runs/.*?)`", prose(README)))


@pytest.mark.skipif(shutil.which("make") is None, reason="needs make")
def test_the_make_commands_train_and_test():
    planned = [
        subprocess.run(
            [*words, "--dry-run", "--no-print-directory"], cwd=ROOT, capture_output=True, check=True
        )
        for words in commands(README)
        if words[0] == "make"
    ]
    train, test = (plan.stdout.decode().splitlines()[-1] for plan in planned)
    assert train.endswith("python train.py task=lm") and "-m pytest" in test


def test_the_settings_in_the_manuals_commands_exist():
    for words in (words for page in PAGES for words in commands(page)):
        if words[0] == "nlp-lstm-train" and not any(word.startswith("-") for word in words):
            compose(words[1:], ROOT / "conf")


def test_the_readme_links_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(README)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def anchors(page):
    headings = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
