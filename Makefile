PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, each of the many processes below would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench soak clean

demo: .venv/.installed
	$(BIN)/hubbub demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 3 $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed-dev
	$(BIN)/python -m bench $(ARGS)

soak: .venv/.installed-dev
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m tests.soak $(ARGS)

clean:
	rm -rf .venv .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
