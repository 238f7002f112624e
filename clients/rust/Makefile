# RL_MODULE and RL_SERVER name another module and server to test against.

ROOT := ../..
NEED := $(ROOT)/scripts/need.sh
# `aio` leaves the choice of a runtime to the application. Between them, the sets have every
# feature both on and off.
FEATURE_SETS := '' aio,redis/tokio-comp cluster,tls axum tonic
CRATES := --package rl-client-core --package redis-rl

.PHONY: test crate lint features suite package lowest-versions python

test: lint suite

# The crate as its users get it.
crate: features package lowest-versions

lint:
	@$(NEED) cc rustfmt clippy
	cargo fmt --check $(CRATES)
	cargo clippy --locked $(CRATES) --all-features --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked $(CRATES) --all-features --no-deps

features:
	@for set in $(FEATURE_SETS); do \
		echo "features: $${set:-none}"; \
		cargo clippy --quiet --locked --no-default-features --features "$$set" -- -D warnings || exit; \
	done

suite: python $(if $(RL_MODULE),,$(ROOT)/librl.so)
	@$(NEED) $(filter redis-server,$(or $(RL_SERVER),redis-server))
	cargo test --locked $(CRATES) --all-features

package:
	@$(NEED) git
	cargo package --locked --package rl-core $(CRATES) --allow-dirty --no-default-features
	tests/use-by-git-url.sh

lowest-versions:
	@$(NEED) cc
	tests/lowest-versions.sh

# One test shares a quota with the Python client. RL_PYTHON names another interpreter that has it.
python:
	$(if $(RL_PYTHON),,$(NEED) python-venv && $(MAKE) -C ../python venv)

$(ROOT)/librl.so:
	$(MAKE) -C $(ROOT) build
