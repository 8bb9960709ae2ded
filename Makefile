# Each target makes its own environment on first use. Only Python 3.11 or later is needed.
PYTHON ?= python3
DEMO := .venv-demo
TEST := .venv-test

.PHONY: demo test lint clean

# Status 1 is the verdict "unstable". A repaired model has no proof, so 3, "undecided", is right too.
demo: $(DEMO)/ready
	mkdir -p build
	$(DEMO)/bin/rnnstab check examples/pedal.npz --report build/pedal.html; test $$? -eq 1
	@echo
	$(DEMO)/bin/rnnstab repair examples/pedal.npz -o build/repaired.npz --overwrite --plot build/repaired.png
	@echo
	$(DEMO)/bin/rnnstab check build/repaired.npz --time-limit 10 || test $$? -eq 3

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
	$(TEST)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --editable ".[test]"
	touch $@
