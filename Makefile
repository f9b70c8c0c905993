# uv installs the project's Python and libraries into .venv. To use a specific interpreter:
#     make PYTHON=/path/to/python ...
PYTHON ?=
SUPPORTED_PYTHON_PATTERN := ' 3\.1[34]\.'
BIN := .venv/bin
FOLDSTACK := $(BIN)/foldstack

# Unless uv is on PATH, any Python 3 installs it into .uv.
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .uv/bin/uv)
BOOTSTRAP_PYTHON = $(or $(PYTHON),$(shell for name in python3 python python3.15; do $$name -c 'import venv' >/dev/null 2>&1 && echo $$name && break; done),python3)
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt
# After `make cuda`, this file keeps later installs from restoring the CPU build of XGBoost.
CUDA_OVERRIDES := .venv/cuda-overrides.txt
INSTALL += $$(test -f $(CUDA_OVERRIDES) && echo --overrides $(CUDA_OVERRIDES))

.PHONY: help submit test download train reproduce report neural cuda lint test-neural check-bundle bench clean
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-13s %s\n", $$1, $$2}' Makefile

submit: DEFAULT_TRAIN_ARGS = --if-stale
submit: train ## Set up, download, train if the last run is stale or ARGS is given, and upload
	@$(FOLDSTACK) submit

test: .venv/dev ## Set up and run the tests
	@$(BIN)/pytest -q -n 2 $(ARGS)

download: .venv/ready ## Fetch the data into input/
	@$(FOLDSTACK) download

train: download ## Train both levels; options go in ARGS, as in ARGS="--time 60"
	@$(FOLDSTACK) train $(or $(ARGS),$(DEFAULT_TRAIN_ARGS))

reproduce: download ## Rebuild the entry recorded in solution.json
	@$(FOLDSTACK) reproduce $(ARGS)

report: .venv/ready ## Write output/report.html
	@$(FOLDSTACK) report

neural: .venv/neural ## Install the PyTorch models: realmlp, tabm and tabicl

cuda: .venv/ready ## Replace the CPU build of XGBoost with the CUDA build
	@$(UV) pip uninstall --quiet --python $(BIN)/python xgboost-cpu
	@$(INSTALL) --reinstall-package xgboost xgboost
	@echo "xgboost-cpu; sys_platform == 'none'" > $(CUDA_OVERRIDES)

lint: .venv/dev ## Run ruff, mypy and import-linter
	@$(BIN)/ruff check .
	@$(BIN)/ruff format --check .
	@$(BIN)/mypy
	@$(BIN)/lint-imports

test-neural: .venv/dev .venv/neural ## Install the PyTorch models and test them on the CPU
	@$(BIN)/pytest -q -n 2 tests/neural $(ARGS)

check-bundle: .venv/ready ## Run a bundled notebook offline under Kaggle's Python; downloads wheels
	@$(BIN)/python scripts/check_bundle.py --uv $(UV)

bench: .venv/dev ## Compare with the baselines on the cases in CASES=DIR
	@$(BIN)/python scripts/bench/run.py "$(or $(CASES),$(error Name a directory: make bench CASES=DIR))" $(ARGS)

clean: .venv/ready ## Remove what can be rebuilt; keep input/, the ledger and imports
	@$(FOLDSTACK) clean

.uv/bin/uv:
	@echo "Installing uv into .uv." >&2
	@$(BOOTSTRAP_PYTHON) -m venv .uv
	@.uv/bin/python -m pip install --quiet --disable-pip-version-check uv

.venv/ready: pyproject.toml constraints.txt | $(filter .uv/%,$(UV))
ifneq ($(PYTHON),)
	@$(PYTHON) -V 2>/dev/null | grep -q $(SUPPORTED_PYTHON_PATTERN) || { echo "PYTHON=$(PYTHON) is not Python 3.13 or 3.14. Omit PYTHON, and uv obtains the right one." >&2; exit 1; }
endif
	@echo "Installing foldstack into .venv." >&2
	@test -x $(BIN)/python || $(UV) venv --quiet --python $(or $(PYTHON),$(shell cat .python-version)) .venv
	@$(INSTALL) --editable .
	@$(BIN)/python scripts/check_libraries.py
	@touch $@

.venv/dev: .venv/ready
	@$(INSTALL) --editable '.[dev]'
	@touch $@

.venv/neural: .venv/ready
	@$(INSTALL) --editable '.[neural]'
	@touch $@
