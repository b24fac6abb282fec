# `sim` and `install` come from the workspace's Makefile.
INSTALL_NEUROFED = $(PIP_INSTALL) --no-deps --build-constraint tests/requirements.txt --editable .
include workspace/Makefile
$(READY): pyproject.toml

TEST_DATA = $${NEUROFED_TEST_DATA:?see docs/benchmarks.md}

BENCHES := $(addprefix bench-,rounds release predicting slices cohort federation sizes mgmt intake)
# Each benchmark prints its tables, and saves them here.
SAVED := build/bench
SHELL := bash
.SHELLFLAGS := -o pipefail -c

.PHONY: test lint lock bench bench-convert $(BENCHES)

test: $(VENV)/.dev
	"$(VENV)/bin/python" -m pytest --numprocesses 2 --dist loadfile

bench: bench-convert $(BENCHES)

# The peers call timm directly, and the hub's client overflows on a very large timeout.
$(BENCHES): export HF_HUB_ETAG_TIMEOUT := 300
$(BENCHES): bench-%: $(VENV)/.dev
	@mkdir -p $(SAVED)
	"$(VENV)/bin/python" tests/benchmarks/$*.py "$(TEST_DATA)" $(PARTS) | tee $(SAVED)/$*.md

bench-convert: $(VENV)/.dev
	@mkdir -p $(SAVED)
	@$(PIP_INSTALL) -r tests/benchmarks/requirements.txt
	"$(VENV)/bin/python" tests/benchmarks/conversion.py "$(TEST_DATA)/brats" | tee $(SAVED)/convert.md

lint: $(VENV)/.dev
	"$(VENV)/bin/ruff" check .
	"$(VENV)/bin/ruff" format --check .
	"$(VENV)/bin/mypy"
	"$(VENV)/bin/lint-imports" --no-cache

COMPILE_LOCK = "$(VENV)/bin/uv" pip compile --quiet --upgrade --universal --only-binary :all: \
	--python "$(VENV)/bin/python" --no-annotate --custom-compile-command "make lock"

# Refreshes both locks to the latest releases that pyproject.toml allows.
lock: $(VENV)/.dev
	$(COMPILE_LOCK) pyproject.toml --output-file requirements.txt
	$(COMPILE_LOCK) --group dev --constraints requirements.txt --output-file tests/requirements.txt
	sed -i "s/^uv_requirement=.*/uv_requirement=$$(grep ^uv== tests/requirements.txt)/" $(CREATE_VENV)

$(VENV)/.dev: tests/requirements.txt $(READY)
	@$(PIP_INSTALL) -r tests/requirements.txt
	@touch "$@"
