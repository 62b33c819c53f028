# Each target does its own set-up in $(VENV). SETUP=: skips it, for an environment that is ready.
PYTHON ?= python3
VENV ?= .venv
SETUP ?= PYTHON="$(PYTHON)" VENV="$(VENV)" sh .ci/setup
BIN = $(VENV)/bin

.PHONY: demo test lint typecheck clean

demo:
	@$(SETUP) demo
	"$(BIN)/python" -m texelrt demo

test:
	@$(SETUP) test
	"$(BIN)/python" -m pytest -n 2 $(PYTEST_ARGS)

lint: typecheck
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	.ci/node_modules/.bin/eslint --config .ci/eslint.config.js .ci benchmarks executor tests
	.ci/node_modules/.bin/tsc --project .ci
	.ci/node_modules/.bin/tsc --project .ci/tsconfig.usage.json

typecheck:
	@$(SETUP) lint
	"$(BIN)/python" .ci/typecheck.py

clean:
	rm -rf build dist *.egg-info .hypothesis .mypy_cache .pytest_cache .ruff_cache
