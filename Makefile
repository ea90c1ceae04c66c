PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-oldest lint reference picture bench bench-index

demo: $(VENV)/.installed
	$(BIN)/constgnn demo $(if $(PORT),--port $(PORT))

# Two test processes that each start a thread for every core spend much of their time waiting for each other.
test test-slow test-oldest: export OMP_NUM_THREADS = 1

test: $(VENV)/.installed-dev
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadgroup

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -m slow --numprocesses 2 --dist loadgroup

# The oldest release that pyproject.toml allows of each dependency, in a folder that comes first on the path.
OLDEST := $(CURDIR)/$(VENV)/oldest
ON_OLDEST := tests/release tests/service/test_cli.py tests/service/test_embed_http.py \
	tests/service/test_hardship.py tests/storage/test_redis_failover.py tests/storage/test_redis_store.py

test-oldest: $(VENV)/.installed-dev
	rm -rf $(OLDEST)
	$(BIN)/python -c "$(REQUIREMENTS)" | $(BIN)/uv pip install --python $(BIN)/python --target $(OLDEST) \
		--resolution lowest-direct --requirement -
	PYTHONPATH=$(OLDEST) NUMBA_CACHE_DIR=$(OLDEST)/kernels PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(BIN)/pytest -p xdist -W ignore::DeprecationWarning --numprocesses 2 --dist loadgroup $(ON_OLDEST)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: $(VENV)/.installed-dev
	cd tests && $(abspath $(BIN))/python -m support.reference

picture: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/picture.py

# uv unpacks torch several times faster than pip does.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install uv

$(VENV)/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python --editable ".[dev]"
	touch $@ $(VENV)/.installed

# pyg-lib is built only for conda-forge's torch, so the benchmarks have their own environment, and pip must
# leave that torch alone.
PEER := $(CURDIR)/.peer
REQUIREMENTS := import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	print(*(line for line in project['dependencies'] if not line.startswith('torch')), sep='\n')

bench: $(PEER)/.installed
	$(PEER)/bin/python benchmarks/$(or $(NAME),embed).py $(ARGS)

# These time `Local`, so they run in the project's own environment, and start the peer's for PyG.
bench-index: $(VENV)/.installed $(PEER)/.installed
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/$(or $(NAME),index).py $(ARGS)

$(PEER)/bin/pip:
	micromamba create -y -p $(PEER) -c conda-forge python=3.11 pip 'pytorch=*=cpu*' 'pyg-lib=*=cpu*' pytorch_geometric

$(PEER)/.installed: pyproject.toml | $(PEER)/bin/pip
	$(PEER)/bin/python -c "$(REQUIREMENTS)" > $(PEER)/requirements.txt
	$(PEER)/bin/pip install --requirement $(PEER)/requirements.txt
	$(PEER)/bin/pip install --no-deps --editable .
	touch $@
