PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --no-compile
FUZZ_SECONDS ?= 120
C_FILES = $(shell find nnframe -name '*.[ch]')

.PHONY: help demo test lint wheel sanitize fuzz clean

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 10

demo: $(VENV)/installed ## Install into .venv, and train on the penguins
	$(BIN)/python -m nnframe.run experiments/penguins.yaml

test: $(VENV)/installed $(VENV)/extra-test $(VENV)/extra-peers ## Install, and run the tests
	$(BIN)/python -m pytest -q -n auto --dist loadfile

lint: $(VENV)/installed $(VENV)/extra-lint ## Run ruff, clang-format, mypy and import-linter
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/extra-lint ## Build an sdist and from it a wheel, and try that in a new environment
	rm -rf dist && $(BIN)/python -m build --quiet
	PYTHON=$(PYTHON) bash .ci/try-install native dist/*.whl

sanitize: $(VENV)/installed $(VENV)/extra-test ## Test the native kernels under AddressSanitizer and ThreadSanitizer
	PATH="$(abspath $(BIN)):$$PATH" bash tests/backends/sanitize.sh address
	PATH="$(abspath $(BIN)):$$PATH" bash tests/backends/sanitize.sh thread

fuzz: $(VENV)/installed $(VENV)/extra-test ## Fuzz the readers of tables for FUZZ_SECONDS, under AddressSanitizer
	PATH="$(abspath $(BIN)):$$PATH" bash tests/backends/sanitize.sh fuzz $(FUZZ_SECONDS)

clean: ## Remove what was built or installed
	rm -rf $(VENV) build dist *.egg-info
	find nnframe -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml setup.py $(C_FILES) | $(BIN)/python
	$(INSTALL) --editable '.[plot]'
	touch $@

# An extra's packages alone, so that the kernels are not compiled again for each.
$(VENV)/extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/python .ci/requirements.py $* > $@.txt
	$(INSTALL) --requirement $@.txt
	touch $@
