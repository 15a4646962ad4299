PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench

demo: $(VENV)/.train
	$(BIN)/pyg-ext demo

test: lint
	$(BIN)/pytest --numprocesses 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/pytest benchmarks $(ARGS)

# torch goes in first and pinned: left to other packages, pip picks a CUDA build of several gigabytes.
$(VENV)/.torch: constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --requirement constraints.txt
	touch $@

$(VENV)/.train: $(VENV)/.torch setup.py
	$(PIP) --editable ".[train]"
	touch $@

$(VENV)/.dev: $(VENV)/.train
	$(PIP) --editable ".[dev]"
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(PIP) --editable ".[bench]"
	touch $@
