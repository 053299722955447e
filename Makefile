# make dev        one process with example jobs, and no other service
# make cluster    etcd, Kafka, two masters and two workers on this machine
# make test       every lint and test, on real etcd and Kafka
# make test-long  the tests that are slow by nature, on a release build
# make bench      measure a release build beside its peers (docs/performance.md)
# make chaos      harm a replicated cluster under load (docs/guarantees.md)
# make release    pack the three programs into an archive in dist/
# make manifests  render deploy/manifests after a change in the chart
# make simulate   a sweep of the simulator; also simulate-teeth and fuzz (docs/guarantees.md)
# make console    rebuild crates/console/dist after a change in console/
# make python-protos  regenerate the Python SDK's messages after a change in proto/
# make go-protos      the same for the Go SDK
# make typescript-protos  the same for the TypeScript SDK
#
# Each target gets the tools that it lacks, or names the command that does.

# To add a check, write a target and append its name to one of these. TESTS run after the build.
LINTS := lint-rust lint-shell lint-python lint-console lint-peers
TESTS := test-rust test-console test-chaos

# Cluster tests mostly wait, so more of them run at once than a small machine has cores.
TEST_THREADS ?= 4
# Extra arguments for `duely dev`, for `make cluster`'s masters, or a filter for `cargo test`.
ARGS ?=

BIN := $(or $(CARGO_TARGET_DIR),target)/debug
RELEASE_BIN := $(BIN:debug=release)
BUILD_RELEASE := cargo build --locked --release --workspace --bins
# Runs a command with DUELY_TEST_ETCD and DUELY_TEST_KAFKA set, starting the services if need be.
WITH_SERVICES := $(if $(and $(DUELY_TEST_ETCD),$(DUELY_TEST_KAFKA)),,scripts/services.sh run)

.PHONY: build dev cluster test lint test-long lint-rust lint-shell lint-python test-rust
.NOTPARALLEL:

build:
	@scripts/setup.sh build
	cargo build --locked --workspace --bins

dev: build
	@echo "Console: http://127.0.0.1:7420    In another terminal: $(BIN)/duely status"
	$(BIN)/duely dev -f examples/jobs $(ARGS)

cluster: build
	@scripts/cluster.sh $(BIN) $(ARGS)

test: lint
	@$(MAKE) --no-print-directory $(TESTS)

lint:
	@$(MAKE) --no-print-directory $(LINTS)

lint-rust:
	@scripts/setup.sh build lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings

LINTS += lint-monitoring
.PHONY: lint-monitoring
lint-monitoring:
	@scripts/lint-monitoring.sh

LINTS += lint-deploy
.PHONY: lint-deploy manifests release
lint-deploy:
	@scripts/manifests.sh lint

manifests:
	@scripts/manifests.sh render

release:
	@scripts/release.sh

lint-shell:
	@scripts/lint-shell.sh

lint-python:
	examples/python/run.sh --lint
	sdks/python/run.sh lint

TESTS += test-python
.PHONY: test-python python-protos
test-python:
	@scripts/setup.sh build services kubernetes
	cargo build --locked --workspace --all-targets
	DUELY_PROGRAM=$(abspath $(BIN))/duely $(WITH_SERVICES) \
	    sdks/python/run.sh pytest -q -p no:cacheprovider -c sdks/python/pyproject.toml \
	    sdks/python/tests examples/python/order_flow $(ARGS)

python-protos:
	@scripts/setup.sh build
	sdks/python/run.sh protos

LINTS += lint-go
TESTS += test-go
.PHONY: lint-go test-go go-protos
lint-go:
	@sdks/go/run.sh lint

test-go:
	@scripts/setup.sh build
	cargo build --locked --workspace --all-targets
	DUELY_PROGRAM=$(abspath $(BIN))/duely sdks/go/run.sh test $(ARGS)

go-protos:
	@scripts/setup.sh build
	sdks/go/run.sh protos

LINTS += lint-typescript
TESTS += test-typescript
.PHONY: lint-typescript test-typescript typescript-protos
lint-typescript:
	@scripts/setup.sh build
	sdks/typescript/run.sh lint

test-typescript:
	@scripts/setup.sh build
	cargo build --locked --workspace --all-targets
	DUELY_PROGRAM=$(abspath $(BIN))/duely sdks/typescript/run.sh test $(ARGS)

typescript-protos:
	@scripts/setup.sh build
	sdks/typescript/run.sh protos

LINTS += lint-java
TESTS += test-java
.PHONY: lint-java test-java
lint-java:
	@sdks/java/run.sh lint

test-java:
	@scripts/setup.sh build
	cargo build --locked --workspace --all-targets
	DUELY_PROGRAM=$(abspath $(BIN))/duely sdks/java/run.sh test $(ARGS)
	DUELY_PROGRAM=$(abspath $(BIN))/duely sdks/java/run.sh test-installed

# --all-targets builds the programs, the examples and the tests with one set of dependencies.
test-rust:
	@scripts/setup.sh build services kubernetes
	cargo build --locked --workspace --all-targets
	$(WITH_SERVICES) cargo test --locked --workspace --no-fail-fast -- --test-threads=$(TEST_THREADS) $(ARGS)

.PHONY: console lint-console test-console
console:
	@scripts/console.sh build

lint-console:
	@scripts/console.sh lint

test-console:
	@scripts/setup.sh build
	cargo build --locked --workspace --all-targets
	$(WITH_SERVICES) scripts/console.sh test $(BIN)

LINTS += lint-conformance
TESTS += test-conformance
.PHONY: lint-conformance test-conformance
lint-conformance:
	@tests/conformance/run.sh --lint

test-conformance:
	@scripts/setup.sh build services
	cargo build --locked --workspace --all-targets
	$(WITH_SERVICES) tests/conformance/run.sh $(BIN) -n $(TEST_THREADS) $(if $(ARGS),-k '$(ARGS)')

# The tests themselves are a debug build, which `make test` has made already.
test-long:
	@scripts/setup.sh build services kubernetes autoscaling
	$(BUILD_RELEASE)
	scripts/build-released.sh
	DUELY_TEST_BIN=$(abspath $(RELEASE_BIN)) $(WITH_SERVICES) \
	    cargo test --locked --workspace --test cluster -- --ignored --test-threads=1 $(ARGS)

.PHONY: bench lint-peers
# The part `code` is not in Rust, and takes arguments of its own.
BENCH_CODE := scripts/services.sh run tests/bench/peers/python/run.sh $(RELEASE_BIN)
bench:
	@scripts/setup.sh build services apt gnuplot gnuplot-nox
	$(BUILD_RELEASE)
ifneq ($(firstword $(ARGS)),code)
	scripts/services.sh run $(RELEASE_BIN)/duely-benchmarks $(ARGS)
endif
ifeq ($(filter-out code,$(firstword $(ARGS))),)
	$(BENCH_CODE) $(wordlist 2,$(words $(ARGS)),$(ARGS))
endif

.PHONY: bench-python bench-steps
bench-python:
	@$(MAKE) --no-print-directory bench \
	    ARGS='code --more python-round-trip python-drain serve-round-trip serve-drain'

bench-steps:
	@$(MAKE) --no-print-directory bench ARGS='code --more steps'

lint-peers:
	@tests/bench/peers/run.sh lint
	@sdks/typescript/run.sh lint-peers

.PHONY: chaos test-chaos
CHAOS_TOOLS := build services apt /sbin/ip iproute2
chaos:
	@scripts/setup.sh $(CHAOS_TOOLS)
	$(BUILD_RELEASE)
	for trial in $(if $(ARGS),'$(ARGS)',torn storm gaps soak); do \
	    $(RELEASE_BIN)/duely-chaos $$trial || exit; done

test-chaos:
	@scripts/setup.sh $(CHAOS_TOOLS)
	cargo build --locked --workspace --all-targets
	$(BIN)/duely-chaos torn
	$(BIN)/duely-chaos storm --short

.PHONY: simulate simulate-teeth fuzz
# With AVX-512, glibc's memcmp takes a sixth of a sweep's time.
SIMULATOR := GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512VL,-AVX512BW \
	cargo run --locked --profile sim -p duely-simulator --
simulate:
	@scripts/setup.sh build
	$(SIMULATOR) $(ARGS)

simulate-teeth:
	@scripts/setup.sh build
	tests/simulator/teeth/run.sh $(ARGS)

fuzz:
	@scripts/setup.sh build
	for target in job-file crontab schedule journal snapshot messages steps events; do \
	    echo "$$target"; $(SIMULATOR) --fuzz $$target $(ARGS) || exit; done
