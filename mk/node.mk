# The Node client, and the Express servers of the benchmark.

.PHONY: node-client test-node test-node-git

NODE_READY := clients/node/node_modules/.package-lock.json

node-client: $(NODE_READY)
	@$(NEED) node npm cc
	cd clients/node && npm run --silent prepare

# One test shares a quota with the Python and Rust clients.
test-node: build server node-client ## Test the Node client
	@$(NEED) git openssl python-venv rustfmt clippy
	$(MAKE) -C clients/python venv
	cargo build --quiet --locked --package redis-rl --all-features --example axum
	cargo fmt --check --package rl-wasm
	cargo clippy --quiet --locked --package rl-wasm -- -D warnings
	cd clients/node && npm run --silent lint && npm test --silent

test-node-git: $(NODE_READY) ## Install the Node client from a git URL
	@$(NEED) node git cc
	cd clients/node && node --test --test-reporter=spec tests/git.slow.mjs

%/node_modules/.package-lock.json: %/package-lock.json
	@$(NEED) node npm
	cd $* && npm ci --ignore-scripts --no-audit --no-fund
