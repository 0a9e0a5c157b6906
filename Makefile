PYTHON ?= python3
BIN := .venv/bin
# PyPI's torch for Linux brings gigabytes of CUDA. See the README for the small CPU build.
TORCH ?= torch==2.13.0
# Installing compiles nothing, so Python must keep the modules that it compiles on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: gpu-check test test-slow lint pytest browser demo docs

test: lint pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

pytest: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses=auto --maxprocesses=4 --dist=loadgroup -m "not slow"

# Whole programs in other processes, and fuzzing. They would take CI past ten minutes on two cores.
test-slow: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses=auto --maxprocesses=4 --dist=loadgroup -m slow

# For the tests of the reports, which are skipped without it. This is Debian's way, and needs root.
browser:
	command -v chromedriver || { apt-get update --quiet=2 && \
		apt-get install --quiet=2 --no-install-recommends chromium chromium-driver; }

demo: .venv/.all
	$(BIN)/python benchmarks/demo.py

docs: .venv/.docs
	$(BIN)/mkdocs build
	@echo "Open site/index.html"

gpu-check: .venv/.test
	$(BIN)/python benchmarks/gpu_check.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The stamp is named after the extra that it installs. uv takes a quarter of pip's time for it.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile $(TORCH)
	$(BIN)/pip install --quiet --no-compile uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[$*]"
	touch $@
