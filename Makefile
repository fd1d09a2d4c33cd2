VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install test demo lint constraints

install: $(INSTALLED)

# A .venv of another version of Python is replaced.
$(BIN)/python$(VERSION):
	@$(PYTHON) --version 2>/dev/null | grep -qF 'Python $(VERSION).' || { \
		echo "hkd needs Python $(VERSION), and '$(PYTHON)' is missing or is another version."; \
		echo "Install it, as with 'uv python install $(VERSION)' or 'pyenv install $(VERSION)',"; \
		echo "or say where it is: make PYTHON=/path/to/python$(VERSION)"; \
		false; } >&2
	$(PYTHON) -m venv --clear .venv || (rm -rf .venv; false)

$(INSTALLED): pyproject.toml constraints.txt .python-version | $(BIN)/python$(VERSION)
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
