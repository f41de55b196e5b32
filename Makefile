PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup setup-node demo test test-node test-floors test-system gpu-wheels setup-gpu test-gpu lint

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.14.1 torchvision==0.29.1 --editable ".[cpu,compile,train,serve,chronos,dev]"
	touch $@

demo: setup
	$(BIN)/teb-deploy demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

setup-node:
	cd export && npm install --no-audit --no-fund

test-node: setup setup-node
	$(BIN)/pytest tests/node_embedding.py

# The extras that need no torch, with each requirement at the oldest release that it allows.
FLOORS_VENV := build/floors-venv

$(FLOORS_VENV)/installed: pyproject.toml .ci/floors.py
	$(PYTHON) -m venv --clear $(FLOORS_VENV)
	$(PYTHON) .ci/floors.py cpu serve spark > $(FLOORS_VENV)/floors.txt
	$(FLOORS_VENV)/bin/pip install --quiet --no-compile --constraint $(FLOORS_VENV)/floors.txt \
		--editable ".[cpu,serve,spark]" openpyxl pytest
	touch $@

test-floors: $(FLOORS_VENV)/installed
	$(FLOORS_VENV)/bin/pytest tests/floors.py tests/test_registry_hub*.py tests/test_server_platforms.py

# Needs Java 17 or later, Node.js, Chromium, Firefox, nginx and pdftotext.
test-system: setup setup-node
	$(BIN)/pip install --quiet --editable ".[system]"
	$(BIN)/pytest tests/system

# The two ONNX Runtime wheels exclude each other, so the GPU's has an environment of its own.
GPU_VENV := build/gpu-venv
GPU_PACKAGES := ".[gpu,train,serve]" "pytest>=9"

# For a machine without a network: `make gpu-wheels WHEELS=folder` on one that has the same Python
# and platform, and then `make test-gpu WHEELS=folder` there. TORCH is the release that it has.
gpu-wheels:
	$(if $(WHEELS),,$(error Name a folder for them: make gpu-wheels WHEELS=folder))
	$(PYTHON) -m pip download --quiet --only-binary :all: --dest "$(WHEELS)" \
		$(GPU_PACKAGES) setuptools $(if $(TORCH),torch==$(TORCH))

setup-gpu:
	mkdir -p $(dir $(GPU_VENV))
	$(PYTHON) .ci/gpu_venv.py $(GPU_VENV) > $(GPU_VENV).txt
	$(GPU_VENV)/bin/pip install --quiet $(if $(WHEELS),--no-index --find-links "$(WHEELS)") \
		--no-compile --constraint $(GPU_VENV).txt --editable $(GPU_PACKAGES)

ifeq ($(shell nvidia-smi -L 2>/dev/null | grep ^GPU),)
test-gpu:
	@echo "Skipped: there is no NVIDIA GPU here."
else
test-gpu: setup-gpu
	TEB_REQUIRE_GPU=1 $(GPU_VENV)/bin/pytest tests/test_gpu*.py
	$(GPU_VENV)/bin/python benchmarks/speed.py gpu
endif
