# `make test` needs ../../librl.so (or RL_MODULE), redis-server (or RL_SERVER), git, node and npm.

NODE_EXAMPLE := ../node-example
NODE_MODULES := $(NODE_EXAMPLE)/node_modules/.package-lock.json
# `aio` leaves the choice of a runtime to the application.
FEATURE_SETS := '' aio,redis/tokio-comp tokio cluster tower axum tonic

.PHONY: test lint features suite node package python

test: lint features suite node package

lint:
	cargo fmt --check
	cargo clippy --locked --all-features --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --all-features --no-deps

features:
	@for set in $(FEATURE_SETS); do \
		echo "features: $${set:-none}"; \
		cargo clippy --quiet --locked --no-default-features --features "$$set" -- -D warnings || exit; \
	done

suite: python $(NODE_MODULES)
	cargo test --locked --all-features

node: $(NODE_MODULES)
	cd $(NODE_EXAMPLE) && npm test --silent

package:
	cargo package --locked --allow-dirty --no-default-features
	tests/use-by-git-url.sh

# One test shares a quota with the Python client. RL_PYTHON names another interpreter that has it.
python:
	$(if $(RL_PYTHON),,$(MAKE) -C ../python venv)

$(NODE_MODULES): $(NODE_EXAMPLE)/package-lock.json
	cd $(NODE_EXAMPLE) && npm ci --no-audit --no-fund
