PYTHON ?= python3
BIN := .venv/bin
export PYDANTIC_AI_NO_BANNER := 1
export PYDANTIC_AI_NO_VERSION_CHECK := 1
export LANGSMITH_TRACING := false

.PHONY: demo test lint bench

# Live: make demo MODEL=openai:gpt-6.1-terra, or make demo URL=http://localhost:8080/v1 [MODEL=name]
demo: .venv/.product
	@$(BIN)/python examples/demo.py $(if $(MODEL),--model "$(MODEL)") $(if $(URL),--url "$(URL)")

test: .venv/.tools
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.tools
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/peers.py

.venv/.product: pyproject.toml constraints.txt
	@echo "Installing into .venv; this takes a minute or two, once."
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt -e ".[all]"
	@touch $@

.venv/.tools: .venv/.product requirements-dev.txt
	@echo "Installing the test tools."
	@$(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt -r requirements-dev.txt
	@touch $@
