# Every target sets up what it needs in .venv. Python 3.11 or later must be there; the broker needs Java 17 and Maven.
PYTHON ?= python3
CONTAINERS_IN_FULL ?= 1
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests start thousands of commands, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: dev demo test lint schemas page containers systemd pytorch languages installs outages kafka-versions chaos soak bench
.PHONY: kubernetes kubernetes-short kubernetes-bench kubernetes-tools

dev: .venv/installed
	$(BIN)/allotd dev

demo: .venv/installed
	$(BIN)/allotd demo

# The kernels are compiled first, so that test workers do not each compile them.
test: kernels
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder --ignore tests/page --ignore tests/pytorch

.PHONY: kernels
kernels: .venv/installed-dev
	$(BIN)/python -c 'from allotd.runtime.warm_up import warm_up; warm_up()'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m allotd.messages.schemas --check schemas

schemas: .venv/installed
	$(BIN)/python -m allotd.messages.schemas schemas

page: .venv/installed-dev
	$(BIN)/pytest -q tests/page

containers: .venv/installed-dev
	CONTAINERS_IN_FULL=$(CONTAINERS_IN_FULL) $(BIN)/pytest -q tests/containers

# As root, on Debian for x86-64. It boots a machine under QEMU, whose system it keeps in ~/.cache/allotd.
systemd: .venv/installed-dev
	hash qemu-system-x86_64 debootstrap mke2fs ssh || { apt-get update -qq && apt-get install -y -qq \
		--no-install-recommends qemu-system-x86 debootstrap e2fsprogs openssh-client; }
	$(BIN)/pytest -q tests/systemd

# TORCH is an environment with PyTorch and Lightning. Unless you name one, micromamba makes it, with builds for CPUs.
TORCH ?= $(HOME)/.cache/allotd/torch
pytorch: .venv/installed-dev $(TORCH)/bin/torchrun
	ALLOTD_TEST_TORCH=$(TORCH) $(BIN)/pytest -q tests/pytorch

$(TORCH)/bin/torchrun:
	micromamba create -y -q -p $(TORCH) -c conda-forge python=3.12 pytorch-cpu lightning

# Go and Node come from conda-forge unless both are there already. The example needs Go 1.26.
LANGUAGES := $(HOME)/.cache/allotd/languages
languages: export PATH := $(PATH):$(LANGUAGES)/conda/bin
languages: .venv/installed-dev
	hash go npm || micromamba create -y -q -p $(LANGUAGES)/conda -c conda-forge 'go-nocgo>=1.26' nodejs
	npm install --silent --ignore-scripts --no-audit --prefix $(LANGUAGES) quicktype@26.0.0 \
		json-schema-to-typescript@16.0.0 typescript@5.9.3 @asyncapi/parser@3.6.3
	ALLOTD_TEST_NODE_MODULES=$(LANGUAGES)/node_modules $(BIN)/pytest -q tests/languages

installs: .venv/installed-dev
	$(BIN)/pytest -q tests/installs

# As root, on Debian for x86-64. Each runs a cluster in namespaces of its own, from programs that are kept in KUBERNETES.
KUBERNETES ?= $(HOME)/.cache/allotd/kubernetes
ISOLATED := tests/kubernetes/isolated $(KUBERNETES)

kubernetes: kubernetes-tools
	$(ISOLATED) $(BIN)/pytest -q tests/kubernetes

kubernetes-short: kubernetes-tools
	$(ISOLATED) $(BIN)/pytest -q tests/kubernetes/test_short.py

kubernetes-bench: kubernetes-tools
	$(ISOLATED) $(BIN)/python -m benchmarks.kubernetes

# Nothing can be fetched from inside, so Kafka is fetched here too.
kubernetes-tools: .venv/installed-dev
	.ci/install-kubernetes $(KUBERNETES)
	$(BIN)/python -c 'from allotd.broker import fetch_jars; fetch_jars()'

outages: .venv/installed-dev
	$(BIN)/pytest -q tests/outages --ignore tests/outages/test_versions.py

kafka-versions: .venv/installed-dev
	$(BIN)/pytest -q tests/outages/test_versions.py

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos

# A wrong index in a kernel corrupts memory in silence, so the engine runs with Numba's bounds checks.
soak: .venv/installed-dev
	ALLOTD_TEST_SEEDS=3000 $(BIN)/pytest -q -n 2 tests/runtime/test_simulation.py tests/search tests/answers/test_bounds.py
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -c 'from allotd.engine.engine import warm_up; warm_up()'
	NUMBA_BOUNDSCHECK=1 ALLOTD_TEST_SEEDS=200 $(BIN)/pytest -q -n 2 tests/engine

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed
