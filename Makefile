# Not the newest Python, for which onnxruntime has no build yet.
PYTHON_VERSION := $(file < .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --disable-pip-version-check
# A fixed release, so that the training and export tests are repeatable.
TORCH ?= torch==2.16.0
# The newest needs a driver for CUDA 13. For CUDA 12, name an older release.
ONNXRUNTIME_GPU ?= onnxruntime-gpu[cuda,cudnn]>=1.32
# More than a small computer's cores: many tests mostly wait on a sound card or a timeout.
JOBS ?= 4

.PHONY: demo test test-quick test-firefox test-systemd lint gpu speed setup setup-dev

# Set-up talks on standard error, and the command is not echoed: `make demo | jq` gets only JSON.
demo: setup
	@$(BIN)/orca-monitor demo $(ARGS)

test: setup-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder \
		$(ARGS)

test-quick:
	$(MAKE) test ARGS="-m 'not slow' $(ARGS)"

# The console's core jobs. Later releases of Playwright cannot drive Firefox ESR 153.
FIREFOX_TESTS = draws_and_plays or from_a_corrupt or shows_outages or site_filter_page \
	or each_verdict or conflicting or downloaded_whole
test-firefox: setup-dev
	$(PIP) --quiet --upgrade --target $(VENV)/firefox 'playwright==1.63.*'
	ORCA_BROWSER=firefox PYTHONPATH=$(VENV)/firefox $(BIN)/pytest -k '$(FIREFOX_TESTS)' \
		tests/monitor/console/test_pages.py tests/monitor/console/test_review_pages.py $(ARGS)

# Boots a virtual machine, and needs root on Debian 12; see docs/reference/station.md.
test-systemd: setup-dev
	$(BIN)/pytest --exitfirst tests/systemd/check_services.py $(ARGS)

lint: setup-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# See docs/performance.md.
speed: setup-dev
	$(BIN)/python -m benchmarks.speed $(ARGS)

# The CPU and GPU wheels overwrite each other, so both go first. Later set-ups repeat the swap.
USE_GPU = $(BIN)/python -m pip uninstall --quiet --yes onnxruntime onnxruntime-gpu >&2 && \
	$(PIP) --quiet '$(ONNXRUNTIME_GPU)' >&2
KEEP_GPU = test ! -e $(VENV)/.gpu || { $(USE_GPU); }

gpu: setup
	@echo "Installing onnxruntime-gpu and NVIDIA's libraries into $(VENV) ..." >&2
	@$(USE_GPU) || { rm -f $(VENV)/.gpu; $(PIP) --quiet onnxruntime >&2; exit 1; }
	@touch $(VENV)/.gpu

setup: $(VENV)/.station
setup-dev: $(VENV)/.development

REQUIRE_VERSION = $(1) --version 2>&1 | grep -qF "Python $(PYTHON_VERSION)." || \
	{ echo "$(1) is not Python $(PYTHON_VERSION), which orca-monitor needs; $(2)" >&2; exit 1; }

$(BIN)/python:
	@$(call REQUIRE_VERSION,$(PYTHON),install it or name it in PYTHON)
	@$(PYTHON) -m venv $(VENV) >&2 || { rm -f $@; exit 1; }

$(VENV)/.station: pyproject.toml | $(BIN)/python
	@$(call REQUIRE_VERSION,$(BIN)/python,remove $(VENV))
	@echo "Installing the station into $(VENV) ..." >&2
	@$(PIP) --quiet --editable . >&2
	@$(KEEP_GPU)
	@touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/python
	@$(call REQUIRE_VERSION,$(BIN)/python,remove $(VENV))
	$(PIP) --quiet '$(TORCH)' --editable '.[train,cluster,dev]'
	@$(KEEP_GPU)
	@touch $@ $(VENV)/.station
