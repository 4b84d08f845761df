PYTHON ?= python3
BIN := .venv/bin

ENGINES := build/engines

.PHONY: demo test test-fast test-stacks test-windows lint engines

demo: .venv/installed
	$(BIN)/tunecamp run

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-fast: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not slow and not gpu"

test-stacks: .venv/installed
	PYTHON_BIN=$(BIN)/python .ci/stacks

# Runs the Windows build of Python under Wine. TESTS names other tests than the usual selection.
test-windows: .venv/installed
	UV=$(BIN)/uv .ci/windows $(TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The wheels whose kernels tests/adapters/engines runs. Only their Python files and tables are
# used, so the same two files serve on every machine.
engines: .venv/installed
	$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --dest $(ENGINES) \
		--python-version 3.11 --platform manylinux_2_34_x86_64 --platform manylinux_2_28_x86_64 \
		sglang==1.0.1 vllm==0.35.0

.venv/installed: pyproject.toml constraints-dev.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints-dev.txt --editable ".[dev]"
	touch $@
