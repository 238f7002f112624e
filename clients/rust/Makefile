# RL_MODULE and RL_SERVER name another module and server to test against.

ROOT := ../..
NEED := $(ROOT)/scripts/need.sh
NODE_EXAMPLE := ../node-example
NODE_MODULES := $(NODE_EXAMPLE)/node_modules/.package-lock.json
# `aio` leaves the choice of a runtime to the application. Between them, the sets have every
# feature both on and off.
FEATURE_SETS := '' aio,redis/tokio-comp cluster axum tonic

.PHONY: test lint features suite node package python

test: lint features suite node package

lint:
	@$(NEED) cc rustfmt clippy
	cargo fmt --check
	cargo clippy --locked --all-features --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --all-features --no-deps

features:
	@for set in $(FEATURE_SETS); do \
		echo "features: $${set:-none}"; \
		cargo clippy --quiet --locked --no-default-features --features "$$set" -- -D warnings || exit; \
	done

suite: python $(NODE_MODULES) $(if $(RL_MODULE),,$(ROOT)/librl.so)
	@$(NEED) $(filter redis-server,$(or $(RL_SERVER),redis-server))
	cargo test --locked --all-features

node: $(NODE_MODULES)
	cd $(NODE_EXAMPLE) && npm test --silent

package:
	@$(NEED) git
	cargo package --locked --allow-dirty --no-default-features
	tests/use-by-git-url.sh

# One test shares a quota with the Python client. RL_PYTHON names another interpreter that has it.
python:
	$(if $(RL_PYTHON),,$(NEED) python-venv && $(MAKE) -C ../python venv)

$(NODE_MODULES): $(NODE_EXAMPLE)/package-lock.json
	@$(NEED) node npm
	cd $(NODE_EXAMPLE) && npm ci --no-audit --no-fund

$(ROOT)/librl.so:
	$(MAKE) -C $(ROOT) build
