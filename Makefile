# Every target sets itself up in .venv; only Python 3.10+ and make are needed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
AGENT := collector/gputop/profiler/inject/libgputop_agent.so
CUPTI_HEADERS := .cache/cupti/11.8/ready .cache/cupti/12/ready .cache/cupti/13/ready
NVTX_HEADERS := .cache/nvtx/ready

.PHONY: run test test-unit sanitize lint wheel screenshots docs

run: $(AGENT)
	@$(BIN)/gputop $(ARGS)

# More workers than cores, since they mostly wait.
test: $(AGENT) $(CUPTI_HEADERS) $(NVTX_HEADERS)
	$(BIN)/python -m pytest -n 5 --dist loadgroup $(ARGS)

test-unit: $(AGENT) $(CUPTI_HEADERS)
	$(BIN)/python -m pytest -n 2 tests/unit $(ARGS)

# Needs gcc: zig's sanitizers do not link.
SANITIZED := tests/integration/agent/test_nvtx.py $(addprefix tests/integration/profiler/, \
	test_session.py test_detach.py test_must_detach.py test_harm.py test_drain.py test_other_profilers.py \
	counters/test_agent.py stacks)
THREAD_SANITIZED ?= $(SANITIZED)
sanitize: sanitize-address sanitize-thread
sanitize-address: TESTS = $(SANITIZED)
sanitize-thread: TESTS = $(THREAD_SANITIZED)
sanitize-thread: export GPUTOP_TEST_PYTHONS = # the threads are the same in every release
sanitize-address: WORKERS = 5
sanitize-thread: WORKERS = 2
# Each of these imports PyTorch anew, which is slow under a sanitizer. `make test` runs them all.
sanitize-address: LEFT_OUT = with_no_lines_nothing
sanitize-thread: LEFT_OUT = with_no_lines_nothing or recording_stops_once or cupti_gives_one_id or its_own_profiler_gets_lines
sanitize-%: $(AGENT) $(NVTX_HEADERS)
	$(BIN)/python -m pytest -n $(WORKERS) --dist loadgroup --sanitize=$* -k 'not ($(LEFT_OUT))' \
		$(TESTS) $(ARGS)

lint: $(AGENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/ready
	rm -rf dist
	$(BIN)/hatchling build -t wheel

screenshots: $(AGENT)
	$(BIN)/python -m screenshots

docs: $(VENV)/ready
	$(BIN)/python docs/generate.py

# Debian and Ubuntu ship venv without ensurepip; any pip 22.3+ can then fill the environment.
$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV) || { $(PYTHON) -m venv --without-pip $(VENV) \
		&& $(PYTHON) -m pip --python $(BIN)/python install -q pip; }
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[dev]'
	touch $@

# An editable install does not rebuild the agent.
$(AGENT): $(VENV)/ready hatch_build.py $(wildcard collector/agent/*/*)
	$(BIN)/python hatch_build.py

# NVIDIA's own headers, which the agent's offsets are tested against. They cannot be checked in.
WHEELS_11.8 := 'nvidia-cuda-cupti-cu11==11.8.*' 'nvidia-cuda-runtime-cu11==11.8.*'
WHEELS_12 := 'nvidia-cuda-cupti-cu12==12.*' 'nvidia-cuda-runtime-cu12==12.*'
WHEELS_13 := 'nvidia-cuda-cupti==13.*' 'nvidia-cuda-runtime==13.*'
FETCH = $(BIN)/python -m pip install -q --disable-pip-version-check --no-deps --only-binary :all: \
	$(foreach glibc,2014 _2_25 _2_26 _2_27 _2_28,--platform manylinux$(glibc)_x86_64) \
	--upgrade --target $(@D)
.cache/cupti/%/ready: | $(VENV)/ready
	$(FETCH) $(WHEELS_$*)
	touch $@

$(NVTX_HEADERS): | $(VENV)/ready
	$(FETCH) 'nvidia-nvtx==13.*'
	touch $@
