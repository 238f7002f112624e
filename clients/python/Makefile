PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
REQUIREMENTS ?= requirements-dev.txt
CONDA := ../../scripts/conda.sh

.PHONY: test suite test-versions lint format demo wheel venv clean

test: lint suite

suite: $(READY)
	$(BIN)/python -m pytest $(PYTEST_ARGS)

test-versions:
	python=$$($(CONDA) tools/python-3.10 python 3.10) && \
	    $(MAKE) suite PYTHON=$$python VENV=.venv-oldest REQUIREMENTS=requirements-oldest.txt
	python=$$($(CONDA) tools/python-3.15 python 3.15) && $(MAKE) suite PYTHON=$$python VENV=.venv-newest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

demo: $(READY)
	@exec $(BIN)/python examples/demo.py

wheel: $(READY)
	$(BIN)/python -m hatchling build -t wheel

venv: $(READY)

$(READY): pyproject.toml requirements-dev.txt $(REQUIREMENTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -r $(REQUIREMENTS) -e .
	touch $@

clean:
	rm -rf $(VENV) .venv-* dist .mypy_cache .pytest_cache .ruff_cache
