# Needs Rust and Python 3.11 or later. Everything that it builds or installs goes under target/.
PYTHON ?= python3
VENV := target/venv
TOOLS := $(VENV)/installed
TYPED_PYTHON := $(shell find . \( -name target -o -name tests -o -name '.?*' \) -prune -o -name '*.py' -print)
# Tests run unoptimised, which compiles several times faster and checks for overflow. PROFILE=release changes that.
PROFILE ?= debug
OPTIMISE := $(if $(filter release,$(PROFILE)),--release)
# The cleaner runs at the lowest priority, and tests that keep every core busy would otherwise starve it.
GENTLY := nice -n 15
TESTED := CORELANE=$${CORELANE:-$(CURDIR)/target/$(PROFILE)/corelane}

.PHONY: build-for-tests unit-tests black-box-tests build run cluster package test lint licences bench conformance simulate faults soak fuzz

build:
	cargo build --release --workspace

# `make run ARGS="--set num.partitions=8"` passes arguments on; so does `make bench`.
run:
	cargo run --release --bin corelane -- serve $(ARGS)

# Three brokers on loopback. `make cluster PORT=19092` moves them; the script names the other variables.
cluster: build
	packaging/local-cluster $(ARGS)

# A tarball and a .deb. They are optimised unless PROFILE=debug is asked for. BINARY=FILE packages that and builds nothing.
PACKAGES := target/package
BINARY :=
PACKAGED := $(if $(filter file,$(origin PROFILE)),release,$(PROFILE))
package:
	$(if $(BINARY),,cargo build --locked --package corelane $(if $(filter release,$(PACKAGED)),--release))
	PYTHON=$(PYTHON) packaging/package "$(or $(BINARY),target/$(PACKAGED)/corelane)" "$(PACKAGES)"

# With the tests' own dependencies, or the broker would be compiled twice.
build-for-tests:
	cargo build --workspace --all-targets $(OPTIMISE)

# The black-box tests mostly wait, so they run beside the unit tests.
test: build-for-tests $(TOOLS)
	$(MAKE) --no-print-directory --jobs=2 --output-sync=target unit-tests black-box-tests

unit-tests:
	MAKEFLAGS= $(GENTLY) cargo test --workspace $(OPTIMISE)

black-box-tests:
	$(TESTED) $(GENTLY) $(VENV)/bin/pytest --numprocesses 4 --dist worksteal

lint: $(TOOLS)
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo check --workspace
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(if $(TYPED_PYTHON),$(VENV)/bin/mypy $(TYPED_PYTHON))

licences:
	@cargo deny --version >/dev/null 2>&1 || { echo "this needs cargo-deny: cargo install --locked cargo-deny" >&2; exit 2; }
	cargo deny --locked --workspace check licenses sources

simulate:
	CORELANE_SEEDS=0..100000 cargo test --release --workspace --lib simulation::no_fault -- --nocapture

bench: build
	$(PYTHON) bench/suite/run.py $(ARGS)

# `make conformance QUICK=1` leaves out Kafka Connect, MirrorMaker and other projects' own suites.
conformance: build-for-tests
	$(TESTED) $(GENTLY) tests/conformance/run

# `make faults FAULTS=20 SEED=7` repeats a plan of faults; without SEED each run has a new one.
FAULTS ?= 200
faults: build $(TOOLS)
	PYTHONPATH=tests $(VENV)/bin/python -m faults --faults $(FAULTS) $(if $(SEED),--seed $(SEED))

# `make soak MINUTES=5` is too short to judge memory, and checks all else.
MINUTES ?= 60
soak: build $(TOOLS)
	PYTHONPATH=tests $(VENV)/bin/python -m faults.soak --minutes $(MINUTES) $(if $(SEED),--seed $(SEED))

# `make fuzz FUZZ_TARGETS=recovery FUZZ_SECONDS=60` runs one target for a minute.
FUZZ_TARGETS ?= requests batches recovery settings
FUZZ_SECONDS ?= 600
fuzz:
	fuzz/run $(FUZZ_SECONDS) $(FUZZ_TARGETS)

$(TOOLS): tests/requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "the tests need Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@
