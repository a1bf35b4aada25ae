PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
LOWEST = $(VENV)/lowest
# `make test MARKS=` runs the slow tests too.
MARKS ?= not slow

.PHONY: demo docs test test-lowest lint

demo: $(VENV)/.has-core
	$(BIN)/sketchcore demo

docs: $(VENV)/.has-dev
	$(BIN)/python docs/references.py
	$(BIN)/zensical build --strict

test: $(VENV)/.has-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder \
		-m '$(MARKS)' $(PYTEST_FLAGS)

# Install the wheel with the oldest dependencies that it allows, and follow the manual there.
test-lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct '.[plots]'
	$(BIN)/uv pip install --quiet --python $(LOWEST) pytest
	$(LOWEST)/bin/pytest --noconftest -o pythonpath= tests/test_tutorials.py -k 'README or python.md'

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet uv

$(VENV)/.has-core: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable .
	touch $@

$(VENV)/.has-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@ $(VENV)/.has-core
