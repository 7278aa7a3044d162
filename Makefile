# make demo      set up, learn and certify a decision, serve it, synthesize the stacks
# make test      set up and run the tests
# make rehearse  build images and deploy to a mock of AWS (Debian or Ubuntu, with root)
#                rehearse-deploy, -promote, -roll, -upgrade and -rest each run one part of it
# make check     ruff, mypy and the import rules
# docs/contributing.md has the other targets.

PYTHON ?= python3
MODEL ?= minilm-l6
# How many processes run tests. With 0, pytest runs them itself, which -s and --pdb need.
WORKERS ?= auto

BIN := .venv/bin
UV := $(BIN)/uv
LOCK := $(UV) pip compile --quiet --universal --generate-hashes --no-header --no-annotate
BUILD := codebuild/logitgate_build
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env env "PATH=$$PATH")

STORIES := deploy promote roll upgrade
REHEARSE := $(AS_ROOT) $(BIN)/pytest -m rehearsal

export CDK_DISABLE_CLI_TELEMETRY := true
# Many container images set this. uv installs no bytecode, so every process would compile its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test rehearse check setup setup-deploy lock schemas commands-page test-oldest gpu-check
.PHONY: $(STORIES:%=rehearse-%) rehearse-rest rehearse-long plug-ins base-system
.PHONY: accuracy bench bench-clients bench-embedding bench-evidence bench-learning bench-synthesis
.PHONY: bench-exports bench-live bench-sizing bench-strain bench-tickets

demo: setup
	@$(BIN)/python scripts/demo.py '$(MODEL)'

test: setup
	$(BIN)/pytest -n $(WORKERS) $(ARGS)

rehearse: plug-ins base-system
	$(REHEARSE) -n $(WORKERS) $(ARGS)

$(STORIES:%=rehearse-%): rehearse-%: plug-ins base-system
	$(REHEARSE) tests/rehearsal/test_$*.py $(ARGS)

# Every slow test that the stories leave.
rehearse-rest: plug-ins base-system
	$(REHEARSE) -n $(WORKERS) $(STORIES:%=--ignore=tests/rehearsal/test_%.py) $(ARGS)

# tests/lifecycle with 240 random deploys, and each interruption under three readings of AWS.
rehearse-long: setup
	LOGITGATE_TEST_LONG=1 $(BIN)/pytest -m '' -n $(WORKERS) --dist load tests/lifecycle $(ARGS)

# The two halves of the rehearsal's base image. Each is made once on a machine.
plug-ins: setup
	@$(BIN)/python -m benchmarks.llama_build --plugins > /dev/null

base-system: setup
	@scripts/system_packages.sh buildah debootstrap docker-registry
	@$(AS_ROOT) $(BIN)/python -m tests.rehearsal.images.base_system

check: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: .venv/.ready node_modules/.package-lock.json

# Enough to validate, pin, deploy and call endpoints. It needs no compiler.
setup-deploy: $(UV) node_modules/.package-lock.json
	@$(UV) pip install --quiet --python .venv --constraints requirements/dev.txt --editable .

$(UV):
	@$(PYTHON) scripts/preflight.py
	@echo "==> Making .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet "$$(grep -o '^uv==[0-9.]*' requirements/dev.txt)"

# pip builds llama.cpp because its wheel cache, unlike uv's, holds behind a mirror that sends no
# cache headers.
.venv/.ready: requirements/dev.txt pyproject.toml | $(UV)
	@$(BIN)/python scripts/preflight.py --compile
	@echo "==> Installing Python packages. The first time on a machine, llama.cpp compiles for"
	@echo "    about five minutes on two cores; pip's cache keeps the result for later checkouts."
	@sed -n '/^llama-cpp-python==/,/[^\\]$$/p' requirements/dev.txt > .venv/llama.txt
	@CMAKE_ARGS="-DLLAVA_BUILD=OFF $$CMAKE_ARGS" \
		SKBUILD_CMAKE_DEFINE="CMAKE_PROJECT_llama_cpp_INCLUDE=$$PWD/scripts/llama_wheel.cmake" \
		$(BIN)/pip install --quiet --no-deps -r .venv/llama.txt
	@$(UV) pip install --quiet --python .venv --require-hashes -r requirements/dev.txt
	@$(UV) pip install --quiet --python .venv --no-deps --no-build-isolation --editable .
	@touch $@

node_modules/.package-lock.json: package-lock.json
	@echo "==> Installing the CDK CLI"
	@npm ci --no-audit --no-fund --loglevel=error
	@touch $@

# After a change to the dependencies in pyproject.toml. Add ARGS=--upgrade to move every pin.
lock:
	$(LOCK) $(ARGS) --python-version 3.11 pyproject.toml --all-extras --group dev -o requirements/dev.txt
	$(LOCK) $(ARGS) --python-version 3.11 -c requirements/dev.txt pyproject.toml -o logitgate/ci/starter_files/requirements-lock.txt
	$(LOCK) $(ARGS) --python-version 3.11 -c requirements/dev.txt --group jobs -o $(BUILD)/requirements.txt
	$(LOCK) $(ARGS) --python-version 3.11 -c requirements/dev.txt --group image -o $(BUILD)/docker/requirements.txt
	$(LOCK) $(ARGS) --python-version 3.11 -c requirements/dev.txt --group image-build -o $(BUILD)/docker/requirements-build.txt

schemas: setup
	$(BIN)/python -m logitgate.manifest.json_schema manifests/schemas

commands-page: setup
	$(BIN)/python scripts/commands_page.py

accuracy: MODEL = flan-t5-base
accuracy: setup
	$(BIN)/python -m benchmarks.accuracy --model '$(MODEL)' $(ARGS)

bench: setup
	$(BIN)/python -m benchmarks.engine $(ARGS)

bench-exports: setup
	$(BIN)/python -m benchmarks.exports $(ARGS)

bench-evidence: setup
	$(BIN)/python -m benchmarks.evidence $(ARGS)

bench-learning: setup
	$(BIN)/python -m benchmarks.learning $(ARGS)

bench-tickets: setup
	$(BIN)/python -m benchmarks.tickets $(ARGS)

bench-live: setup
	$(BIN)/python -m benchmarks.live $(ARGS)

bench-embedding: setup
	$(BIN)/python -m benchmarks.embedding $(ARGS)

bench-clients: setup
	$(BIN)/python -m benchmarks.clients $(ARGS)

bench-sizing: setup
	$(BIN)/python -m benchmarks.sizing

bench-strain: setup
	$(BIN)/python -m benchmarks.strain $(ARGS)

bench-synthesis: setup
	$(BIN)/python -m benchmarks.synthesis $(ARGS)

# The engine's tests on the oldest llama.cpp that we support, built with plug-in backends.
test-oldest: setup
	prefix=$$($(BIN)/python -m benchmarks.llama_build 0.3.35 --plugins) && \
		LOGITGATE_LLAMA_CPP="$$prefix" LOGITGATE_TEST_LLAMA_RELEASE=0.3.35 \
		$(BIN)/pytest -m '' tests/adapter $(ARGS)

# Needs an NVIDIA GPU and the CUDA toolkit.
gpu-check: setup
	prefix=$$($(BIN)/python -m benchmarks.llama_build --cuda) && \
		LOGITGATE_LLAMA_CPP="$$prefix" LOGITGATE_TEST_CUDA=1 $(BIN)/pytest tests/adapter
	$(BIN)/python -m benchmarks.engine --cuda --locked $(ARGS)
