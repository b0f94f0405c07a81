PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# The install is editable, so only these make it stale.
BUILD_INPUTS = setup.cfg setup.py pyproject.toml $(shell find cntklite -name '*.[ch]')

# Only a real GPU can use cuBLAS, which is a large download.
GPU_LIBRARIES = $(if $(shell command -v nvidia-smi),'nvidia-cublas==13.*')

.PHONY: example test test-gpu gpu-wheels wheels test-platforms test-platforms-quick lint conformance docs clean

example: $(VENV)/.installed
	$(BIN)/cntklite configFile=configs/digits.cntk

# Many tests start the command anew, so its bytecode is made once, even where Python is told to write none.
test: $(VENV)/.tools
	$(BIN)/python -m compileall -q cntklite
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

test-gpu: $(VENV)/.gpu
	$(BIN)/python tools/gpu/run_tests.py

gpu-wheels: $(VENV)/wheels/.built

wheels: $(VENV)/.builders
	$(BIN)/python tools/platforms/build_wheels.py

test-platforms: $(VENV)/.builders $(VENV)/.installed
	$(BIN)/python tools/platforms/run_tests.py

# Zig takes over a minute to prepare for Windows, so the quick part tries only Arm.
test-platforms-quick: $(VENV)/.builders $(VENV)/.installed
	$(BIN)/python tools/platforms/run_tests.py --only arm --tests

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: $(VENV)/.tools
	PATH="$(abspath $(BIN)):$$PATH" CNTKLITE=$(abspath $(BIN)/cntklite) $(BIN)/python tools/checks/conformance.py

docs: $(VENV)/.installed
	$(BIN)/python tools/generate/node_reference.py > docs/reference/nodes.md
	$(BIN)/python tools/generate/ops_reference.py > docs/reference/ops.md

clean:
	rm -rf $(VENV) build dist .venv-platforms output *.egg-info
	find cntklite -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.tools: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@ $(VENV)/.installed

$(VENV)/.builders: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet build 'setuptools>=70.1' 'ziglang>=0.17,<0.18'
	touch $@

$(VENV)/wheels/.built: tools/gpu/build_wheels.py | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/python tools/gpu/build_wheels.py $(@D)
	touch $@

$(VENV)/.gpu: tools/gpu/requirements.txt $(VENV)/wheels/.built $(VENV)/.tools
	$(BIN)/python -m pip install --quiet $(VENV)/wheels/*.whl --requirement tools/gpu/requirements.txt $(GPU_LIBRARIES)
	touch $@
