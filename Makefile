PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
UV := uv==0.14.0
TORCH := $(shell sed -n 's/^\(torch==[0-9.]*\).*/\1/p' constraints.txt)
INSTALL := $(BIN)/uv pip install --quiet --python .venv --compile-bytecode --constraints constraints.txt
PYTEST := $(BIN)/pytest -n 2

.PHONY: demo install test test-system test-all test-live lint benchmark pins

demo: install
	$(BIN)/demur run

install: .venv/.installed

# The tiers are given as testpaths, so that a path in ARGS replaces them.
test: .venv/.installed-dev
	$(PYTEST) -o testpaths="tests/pipeline tests/unit" $(ARGS)

test-system: .venv/.installed-dev
	$(PYTEST) -o testpaths=tests/system $(ARGS)

test-all: .venv/.installed-dev
	$(PYTEST) $(ARGS)

test-live: .venv/.installed-dev
	$(BIN)/pytest -c tests/live/pytest.ini tests/live $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports --no-logo

benchmark: .venv/.installed-dev .venv-inspect/.installed
	$(BIN)/python perf/against_inspect.py $(ARGS)

pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev --no-header \
		--no-annotate pyproject.toml --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(UV)

# On Linux the usual torch brings 3 GB of CUDA. Without an NVIDIA GPU, look for the CPU build where pip is set up to
# look, and then at PyTorch's own index. If neither has it, the next step takes the usual one.
.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing into .venv"
	@if [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then \
		$(BIN)/python -m pip install --quiet --no-deps --no-compile "$(TORCH)+cpu" 2>/dev/null \
		|| $(INSTALL) --no-deps --torch-backend cpu "$(TORCH)" || true; fi
	$(INSTALL) --editable '.[local]'
	$(BIN)/python -m compileall -q src flows tasks schemas deployments
	@touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) --editable '.[local,dask,s3]' --group dev
	@touch $@

.venv-inspect/.installed: perf/inspect-requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-inspect
	$(BIN)/uv pip install --quiet --python .venv-inspect --compile-bytecode --requirements $<
	@touch $@
