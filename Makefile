PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install test demo lint constraints

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hkd needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || (rm -rf .venv; false)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --disable-pip-version-check --progress-bar off -c constraints.txt -e ".[dev]"
	touch $@

# Each process takes one unbroken half of the tests, so few fixtures are built twice. The one that
# ends first takes over the other's last tests.
test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

demo: install
	$(BIN)/python examples/demo.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what .venv holds. To upgrade a package, upgrade it there first.
constraints: install
	$(BIN)/python -m pip list --format freeze --exclude hkd --exclude pip > constraints.txt
