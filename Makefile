PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint regress

run: .venv/installed
	$(BIN)/kgp-rl $(ARGS)

# The tests start many processes, and each would compile the source if Python may not cache it.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q kgp_rl
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

regress: .venv/installed-mujoco
	$(BIN)/python benchmarks/regress.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed

.venv/installed-mujoco: .venv/installed
	$(BIN)/python -m pip install -c constraints.txt 'gymnasium[mujoco]'
	touch $@
