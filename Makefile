PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
WORKERS := 2
PYTEST = tests/isolated.sh $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal
# These need root, torch or an emulator. `make test` does not even import them.
HEAVY := chaos clouds frameworks recipes

.PHONY: setup demo test test-provider test-all test-gpu tools chaos bench docs lint pins

setup: .venv/.setup
	@$(BIN)/dayfly engine --link $(BIN) >/dev/null

demo: setup
	$(BIN)/dayfly run examples/quickstart/job.yaml --yes --output out

test: setup .venv/.dev
	$(BIN)/python -m tests.tools quick
	$(PYTEST) -m "not slow" $(HEAVY:%=--ignore tests/%) $(ARGS)

test-provider: setup .venv/.dev
	$(BIN)/python -m tests.tools $(or $(P),$(error name a provider: make test-provider P=aws))
	$(PYTEST) tests/clouds/$(P) $(ARGS)

# Many slow tests wait for machines, so two workers leave two cores partly idle.
test-all: WORKERS := 3
test-all: tools
	$(PYTEST) $(ARGS)

# Installs nothing, so that it also runs on a GPU machine that has no network.
test-gpu:
	PYTHONPATH="src$${PYTHONPATH:+:$$PYTHONPATH}" $(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.gpu $(ARGS)

chaos: tools
	tests/isolated.sh $(BIN)/python -m tests.chaos $(ARGS)

bench: tools
	$(BIN)/python -m benchmarks.overhead --prepare $(ARGS)
	tests/isolated.sh $(BIN)/python -m benchmarks.overhead $(ARGS)

docs: .venv/.setup
	$(BIN)/python docs/generate.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

tools: setup .venv/.dev
	$(BIN)/python -m tests.tools all

# Rewrites constraints.txt from what is installed. A local suffix such as +cpu names one machine's build.
pins:
	$(BIN)/python -m pip list --format freeze --exclude dayfly | sed 's/+.*//' >constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "the pinned torch needs Python 3.11 to 3.14: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.setup: pyproject.toml constraints.txt | $(BIN)/python
	@echo 'Installing dayfly and torch into .venv; this takes some minutes.'
	$(PIP) --editable '.[trainer]'
	@touch $@

.venv/.dev: .venv/.setup
	@echo 'Installing what the tests need into .venv; this takes some minutes.'
	$(PIP) --editable '.[trainer,aws,gcp,digitalocean,hooks,dev]'
	@touch $@
