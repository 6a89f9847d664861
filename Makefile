PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# They fit no twin for long, and with the kernels' cache they take about a minute.
FAST_TESTS := tests/test_design.py tests/test_api.py tests/data tests/geometry tests/kernels \
	tests/models/test_closed_forms.py tests/released tests/twin/test_twin.py

.PHONY: docs demo install check test lint types fast suite format release snapshot lerobot

demo: .venv/.core
	$(BIN)/pliant demo

install: .venv/.all

check: lint
	$(MAKE) --no-print-directory --jobs 2 types fast

test: lint
	$(MAKE) --no-print-directory --jobs 2 types suite

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types: install
	$(BIN)/mypy

fast: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(FAST_TESTS)

# Many tests start Python anew, which may have been told to keep no bytecode.
suite: install
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

release:
	PYTHON=$(PYTHON) .ci/release

lerobot: install
	PYTHON=$(PYTHON) .ci/lerobot

docs: install
	$(BIN)/python -m docs.generate
	$(BIN)/python -m benchmarks.pages

snapshot: install
	$(BIN)/python -m tests.public_api

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[benchmarks,c3d,dev,gpu,gym,language,lerobot,meshes,ros,sam,usd,viewer]"
	touch $@ .venv/.core
