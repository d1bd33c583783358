PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: test test-full lint demo bench gpu-check gpu-bench

test: .venv/dev.installed .venv/system.installed
	$(BIN)/pytest -q -n auto

test-full: .venv/bench.installed .venv/system.installed
	$(BIN)/pytest -q -n auto --full

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/demo.installed
	$(BIN)/python examples/core_operators.py
	$(BIN)/python examples/sentence_search.py

bench: .venv/bench.installed
	$(BIN)/python benchmarks/race.py $(ARGS)

# These two install nothing: they use $(PYTHON)'s own packages, and this checkout.
gpu-check gpu-bench: export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))

# The fake driver's handles must not reach a real one.
gpu-check:
	$(PYTHON) -m pytest -q -n auto --provider CUDAExecutionProvider --ignore tests/devices/cuda/test_cuda_driver.py \
		tests/devices tests/core tests/gradients tests/ml/test_trees.py $(ARGS)

CASE ?= resnet50
gpu-bench:
	$(PYTHON) benchmarks/gpu.py $(CASE) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@

.venv/system.installed: .ci/system-packages | $(BIN)/python
	.ci/system-packages
	touch $@

# timm and diffusers only export models here, which needs none of their own dependencies.
.venv/bench.installed: benchmarks/requirements.txt .venv/dev.installed
	$(BIN)/pip install -q -r benchmarks/requirements.txt
	$(BIN)/pip install -q --no-deps timm diffusers
	$(BIN)/pip uninstall -q -y openvino-telemetry
	touch $@
