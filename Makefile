PYTHON ?= python3
BIN := .venv/bin

ENGINES := build/engines
NEWEST := build/newest
# By default, the files with the fewest tests go last. Those are the slowest, so one core would be
# left to finish them alone.
PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# The tests start hundreds of processes. If Python could not cache bytecode, each of them would
# compile this package again, and also the torch and Triton that uv installs.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-stacks test-newest test-windows lint engines

demo: .venv/installed
	$(BIN)/tunecamp run

test: .venv/installed
	$(BIN)/pytest $(PARALLEL)

test-fast: .venv/installed
	$(BIN)/pytest $(PARALLEL) -m "not slow and not gpu"

test-stacks: .venv/installed
	PYTHON_BIN=$(BIN)/python .ci/stacks

# Runs the tests on the newest torch and its Triton, which a fresh install gets. They take several
# gigabytes, so CI leaves this out. Of the constraints, only Ray's applies.
test-newest:
	$(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet --upgrade --editable ".[dev]" torch \
		"$$(grep ^ray constraints-dev.txt)"
	$(NEWEST)/bin/pytest $(PARALLEL)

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
