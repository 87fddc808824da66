PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

# Tests that drive a program which pip cannot install run only where that program is on PATH.
HAVE_CHROMIUM := $(shell command -v chromium || command -v chromium-browser || command -v google-chrome)
HAVE_PROMETHEUS := $(shell command -v prometheus >/dev/null && command -v promtool)
HAVE_ALERTMANAGER := $(shell command -v prometheus-alertmanager || command -v alertmanager)
# Tests that run an earlier release need its commit, which a shallow clone or a source archive lacks.
HAVE_HISTORY := $(shell git cat-file -e 9cd693a 2>/dev/null && git cat-file -e 74dc743 2>/dev/null && echo yes)
LEFT_OUT := $(strip $(if $(HAVE_CHROMIUM),,browser) $(if $(HAVE_PROMETHEUS),,prometheus) \
	$(if $(HAVE_ALERTMANAGER),,alertmanager) $(if $(HAVE_HISTORY),,history))
SAY_LEFT_OUT := $(if $(LEFT_OUT),@echo "Leaving out the tests that need: $(patsubst history,git-history,$(LEFT_OUT:browser=chromium))")
AND_NOT_LEFT_OUT := $(foreach mark,$(LEFT_OUT),and not $(mark))

.PHONY: demo install test test-bounds test-python lint docs faults bench

demo: install
	@exec $(BIN)/densiflow demo $(ARGS)

install: .venv/installed

# A test on Kafka spends most of its time waiting, so it takes six at once to keep two cores busy.
test: .venv/installed-dev
	$(SAY_LEFT_OUT)
	$(BIN)/python -m densiflow.local.kernels
	$(BIN)/pytest -n 6 --dist worksteal -m "not long $(AND_NOT_LEFT_OUT)" $(ARGS)

# Compiled code checks no index. This runs the core's tests with checks, from a cache of its own.
test-bounds: export NUMBA_BOUNDSCHECK := 1
test-bounds: export NUMBA_CACHE_DIR := $(CURDIR)/.numba_bounds_cache
test-bounds: .venv/installed-dev
	$(BIN)/python -m densiflow.local.kernels
	$(BIN)/pytest -n 2 tests/models tests/formats $(ARGS)

# A quick share of the core's tests, with nothing compiled.
PLAIN := density/test_single.py density/test_spans.py density/test_order.py similarity/test_scores.py \
	window/test_counters.py window/test_digest.py window/test_time_checks.py test_lanes.py
test-python: .venv/installed-dev
	NUMBA_DISABLE_JIT=1 $(BIN)/pytest $(addprefix tests/models/,$(PLAIN)) $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports --no-cache

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict

# ARGS are for the harness, which then runs alone.
faults: .venv/installed-dev
	$(BIN)/python -m densiflow.local.kernels
ifndef ARGS
	$(SAY_LEFT_OUT)
	$(BIN)/pytest -n 2 --dist worksteal -m "long $(AND_NOT_LEFT_OUT)"
endif
	$(BIN)/python -m tests.faults.harness $(ARGS)

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.throughput $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "densiflow needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing densiflow into .venv (once) ..."
	@$(INSTALL) --editable '.[local-kafka]'
	@touch $@

.venv/installed-dev .venv/installed-docs .venv/installed-bench: .venv/installed-%: .venv/installed
	@echo "Installing the $* tools (once) ..."
	@$(INSTALL) 'pip>=25.1'
	@$(INSTALL) --group $*
	@touch $@
