# `make train ARGS="task=lm data.train=book.txt"` passes settings on. PYTHON must be 3.11 to 3.13.
PYTHON ?= python3
ARGS ?= task=lm
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: train test lint

train: .venv/installed
	$(BIN)/python train.py $(ARGS)

# One thread for each worker: OpenMP's threads spin while they wait, and would take the others' cores.
test: .venv/installed-extras
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/installed-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-extras: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[audio,dev,export,tensorboard,tune]"
	touch $@ .venv/installed
