PYTHON ?= python3
BIN := .venv/bin
# Installs into the environment of the Python that it is given, with uv if UV names it.
install = $(if $(UV),$(UV) pip install --quiet --python $(1),$(1) -m pip install --quiet --no-compile --disable-pip-version-check)
INSTALL := $(call install,$(BIN)/python) --constraint constraints.txt

.PHONY: demo test test-slow clients lint bench bench-serving docker-test constraints

demo: .venv/runtime-installed
	$(BIN)/treekiln demo

test: .venv/dev-installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m 'not slow'

test-slow: .venv/dev-installed
	$(BIN)/pytest -m slow

# KServe's and MLServer's clients conflict with our versions. Their tests are skipped without these.
clients: build/kserve/installed build/mlserver/installed

# mypy and import-linter see the folders under their import names through a tree of links.
lint: .venv/dev-installed
	rm -rf .typing && mkdir -p .typing/treekiln
	for path in api/*.py api/[a-z]*/ core trainer compiler service cli; do [ ! -e $$path ] || ln -s ../../$${path%/} .typing/treekiln/; done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports

# The first run trains the models and has the peers compile them, which needs gcc and about an hour.
bench: .venv/dev-installed build/compilers/installed build/lleaves/installed
	$(BIN)/python benchmarks/predict.py

# Needs wrk, taskset and two cores.
bench-serving: .venv/dev-installed build/bentoml/installed build/mlserver-lightgbm/installed
	$(BIN)/python benchmarks/serve.py

vpath %.txt benchmarks tests/service/clients
build/%/installed: %.txt
	$(PYTHON) -m venv $(if $(UV),--without-pip) build/$*
	$(call install,build/$*/bin/python) --requirement $<
	touch $@

docker-test:
	docker build --tag treekiln .
	$(PYTHON) deploy/smoke.py docker run --rm --read-only --publish 127.0.0.1:8000:8000 \
		--env TREEKILN_API_KEY --volume treekiln-smoke:/data treekiln
	docker volume rm treekiln-smoke

# Pin the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/pinning
	build/pinning/bin/python -m pip install --quiet --editable '.[dev]' uv
	build/pinning/bin/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("treekiln needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/runtime-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/runtime-installed
