PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo install test types suite format release snapshot

demo: .venv/.core
	$(BIN)/pliant demo

install: .venv/.all

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) --no-print-directory --jobs 2 types suite

types: install
	$(BIN)/mypy

# Many tests start Python anew, which may have been told to keep no bytecode.
suite: install
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

release:
	PYTHON=$(PYTHON) .ci/release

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
