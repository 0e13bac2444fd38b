PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test check bench interop

run: .venv/.runs
	$(BIN)/meshgate serve examples/hello.py

test: .venv/.tests
	$(BIN)/python -m compileall -q a2a storage
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

check: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/.tests
	PYTHON=$(PYTHON) tests/peers/install.sh
	$(BIN)/python -m benchmarks $(SUITES)

interop: .venv/.tests
	$(BIN)/python -m tests.frameworks $(ONLY)

.venv/.runs: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.txt -e .
	touch $@

.venv/.tests: .venv/.runs tests/requirements.txt
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.txt -r tests/requirements.txt
	touch $@
