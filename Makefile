PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench test-install test-scatter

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

test-install: $(VENV)/.dev
	$(BIN)/pytest tests/installs.py

# In a folder of its own, so that `make test` goes on without it.
test-scatter: $(VENV)/scatter/.built
	PYTHONPATH=$(VENV)/scatter PYG_EXT_EXPECT_SCATTER=1 $(BIN)/pytest tests/nn/test_hetgt.py tests/nn/test_scatter.py

$(VENV)/scatter/.built: | $(VENV)/.dev
	$(PIP) --upgrade setuptools wheel
	$(PIP) --no-build-isolation --no-deps --target $(VENV)/scatter torch_scatter
	touch $@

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
