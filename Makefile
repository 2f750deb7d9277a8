# Every target sets itself up in .venv; only Python 3.10+ and make are needed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
AGENT := collector/gputop/capture/libgputop_agent.so

.PHONY: run test lint wheel screenshots

run: $(AGENT)
	@$(BIN)/gputop $(ARGS)

test: $(AGENT)
	$(BIN)/python -m pytest $(ARGS)

lint: $(AGENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/ready
	rm -rf dist
	$(BIN)/hatchling build -t wheel

screenshots: $(AGENT)
	$(BIN)/python -m screenshots.render

# Debian and Ubuntu ship venv without ensurepip; any pip 22.3+ can then fill the environment.
$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV) || { $(PYTHON) -m venv --without-pip $(VENV) \
		&& $(PYTHON) -m pip --python $(BIN)/python install -q pip; }
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[dev]'
	touch $@

# An editable install does not rebuild the agent.
$(AGENT): $(VENV)/ready hatch_build.py $(wildcard collector/agent/*)
	$(BIN)/python hatch_build.py
