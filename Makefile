# Each target makes its own environment on first use. Only Python 3.11 or later is needed.
PYTHON ?= python3
DEMO := .venv-demo
TEST := .venv-test

.PHONY: demo test lint clean

# Status 1 is the verdict "unstable", which is the right answer for the second example.
demo: $(DEMO)/ready
	$(DEMO)/bin/rnnstab check examples/lowpass.npz
	@echo
	mkdir -p build
	$(DEMO)/bin/rnnstab check examples/latch.npz --report build/latch.html; test $$? -eq 1

test: $(TEST)/ready
	$(TEST)/bin/pytest -n 2

lint: $(TEST)/ready
	$(TEST)/bin/ruff check .
	$(TEST)/bin/ruff format --check .
	$(TEST)/bin/mypy
	$(TEST)/bin/lint-imports

clean:
	rm -rf $(DEMO) $(TEST) build dist

$(DEMO)/ready: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(TEST)/ready: pyproject.toml
	$(PYTHON) -m venv $(TEST)
	$(TEST)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[test]"
	touch $@
