PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt
LIVE = $(if $(MODEL),--model "$(MODEL)") $(if $(URL),--url "$(URL)")
export PYDANTIC_AI_NO_BANNER := 1
export PYDANTIC_AI_NO_VERSION_CHECK := 1
export LANGSMITH_TRACING := false
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo demo-rag demo-shop test test-fast coverage lint docs bench

# Live: make demo MODEL=openai:gpt-6.1-terra, or make demo URL=http://localhost:8080/v1 [MODEL=name]
demo: .venv/.product
	@$(BIN)/python examples/demo.py $(LIVE)

demo-rag: .venv/.local
	@$(BIN)/python examples/demo_rag.py $(LIVE)

demo-shop: .venv/.product
	@$(BIN)/python examples/shop.py

test: .venv/.tools
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

# The loop, scoring, the rule checks and the kit. It needs no model, database server or browser.
test-fast: .venv/.tools
	$(BIN)/python -m pytest -q -n 2 tests/core tests/checks tests/conformance/test_kit.py \
		--ignore tests/core/test_types.py --ignore tests/core/test_durable.py $(ARGS)

coverage: .venv/.tools
	$(MAKE) test ARGS="-q --cov --cov-report=term-missing:skip-covered"

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.tools
	PATH="$$PWD/$(BIN):$$PATH" $(BIN)/mkdocs build -q

bench: .venv/.tools
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/peers.py

.venv/.product: pyproject.toml constraints.txt
	@echo "Installing into .venv; this takes a minute or two, once."
	@$(PYTHON) -m venv .venv
	@$(INSTALL) -e ".[all]"
	@touch $@

.venv/.local: .venv/.product
	@echo "Installing PyTorch and Transformers for the local models; this takes a few minutes, once."
	@$(INSTALL) -e ".[local]"
	@touch $@

.venv/.tools: .venv/.local requirements-dev.txt requirements-sdks.txt
	@echo "Installing the test tools."
	@$(INSTALL) -r requirements-dev.txt -r requirements-sdks.txt
	@touch $@
