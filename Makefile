PYTHON ?= python3
PYTEST_FLAGS ?= -m "not slow"

.PHONY: install demo test test-cuda lint

install: .venv/installed

.venv/installed: requirements.txt setup.cfg
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -r requirements.txt -e ".[dev]"
	touch $@

demo: install
	.venv/bin/mmdet-ohem demo

test: install
	.venv/bin/pytest -n 2 $(PYTEST_FLAGS)

test-cuda: install
	.venv/bin/pytest -n 2 -m cuda

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
