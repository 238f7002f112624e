PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
TOOLS := $(VENV)/.tools
RUST := Cargo.toml ../../Cargo.lock $(shell find native ../core/src ../../core/src -name '*.rs')
REQUIREMENTS ?= requirements-dev.txt
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
CONDA := ../../scripts/conda.sh

.PHONY: test suite test-versions lint format demo wheel venv clean

test: lint suite

suite: $(READY)
	$(BIN)/python -m pytest $(PYTEST_ARGS)

test-versions: $(READY)
	$(BIN)/python -m pytest -m compiles
	python=$$($(CONDA) tools/python-3.10 python 3.10) && \
	    $(MAKE) suite PYTHON=$$python VENV=.venv-oldest REQUIREMENTS=requirements-oldest.txt
	python=$$($(CONDA) tools/python-3.15 python 3.15) && $(MAKE) suite PYTHON=$$python VENV=.venv-newest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	cargo fmt --check --package rl-python
	cargo clippy --locked --package rl-python -- -D warnings

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	cargo fmt --package rl-python

demo: $(READY)
	@exec $(BIN)/python examples/demo.py

wheel: $(TOOLS)
	$(BIN)/maturin build --release --locked --strip --out dist

venv: $(READY)

# The native module is built without optimisation, which is enough for the tests.
$(READY): $(TOOLS) pyproject.toml $(RUST)
	PATH='$(abspath $(BIN))':"$$PATH" $(PIP) --no-build-isolation --editable .
	touch $@

$(TOOLS): requirements-dev.txt $(REQUIREMENTS)
	$(PYTHON) -m venv $(VENV)
	$(PIP) -r $(REQUIREMENTS)
	touch $@

clean:
	rm -rf $(VENV) .venv-* dist src/redis_rl/*.so .mypy_cache .pytest_cache .ruff_cache
