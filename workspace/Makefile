# Set-up and `make sim`, shared by the repository and by every new workspace.

VENV ?= .venv
PYTHON_VERSION := $(shell cat .python-version)
# Interpreters to try, in order. If none has that version, one of them is used to download it.
PYTHON ?= python$(PYTHON_VERSION) python3 /usr/bin/python3
READY := $(VENV)/.ready-$(PYTHON_VERSION)
CREATE_VENV := $(dir $(lastword $(MAKEFILE_LIST)))create_venv.sh
# The conflicts are those that requirements-bundled.txt explains.
PIP_INSTALL = "$(VENV)/bin/python" -m pip install --quiet --no-warn-conflicts \
	$(if $(wildcard wheels),--no-index --find-links wheels)

# $(call option,--flag,VARIABLE) passes a variable given on make's command line. The shell reads
# it from the environment, so spaces and quotes in it stay text.
option = $(if $(and $(filter command line,$(origin $2)),$(value $2)),$1 "$$$2")
# Some shells leave the ~ in DATA=~/scans to us.
hash := \#
folder = $(if $(filter ~/%,$(firstword $(value $2))),$1 "$$HOME$${$2$(hash)?}",$(call option,$1,$2))

# The `neurofed` command, where the code is in src/ and not installed.
define COMMAND
#!/bin/sh
PYTHONPATH="$(CURDIR)" exec "$$(dirname "$$0")/python" -m src.neurofed "$$@"
endef
export COMMAND
INSTALL_NEUROFED ?= echo "$$COMMAND" > "$(VENV)/bin/neurofed" && chmod +x "$(VENV)/bin/neurofed"

.PHONY: sim install

sim: $(READY)
	@exec "$(VENV)/bin/python" -m src.neurofed sim \
		$(call folder,--plan,PLAN) $(call folder,--data,DATA) $(call folder,--out,OUT) \
		$(call option,--sites,SITES) $(call option,--split,SPLIT) \
		$(call option,--rounds,ROUNDS) $(call option,--seed,SEED) \
		$(call option,--label,LABEL) $(call option,--covariates,COVARIATES) \
		$(call option,--folds,FOLDS) \
		$(if $(filter 1,$(OVERWRITE)),--overwrite)

install: $(READY)

$(READY): requirements.txt requirements-bundled.txt
	@sh $(CREATE_VENV) "$(VENV)" $(PYTHON)
	@echo "Installing into $(VENV). PyTorch is large, so the first time takes some minutes."
	@$(PIP_INSTALL) -r requirements.txt
	@$(PIP_INSTALL) --no-deps --ignore-requires-python -r requirements-bundled.txt
	@$(INSTALL_NEUROFED)
	@touch "$@"
