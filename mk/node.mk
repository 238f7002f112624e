# The Node client, and the Express servers of the benchmark.

.PHONY: node-client test-node

NODE_READY := clients/node/node_modules/.package-lock.json

node-client: $(NODE_READY)
	@$(NEED) node npm
	cd clients/node && npx tsc

# One test shares a quota with the Python and Rust clients.
test-node: build server node-client ## Test the Node client
	@$(NEED) git openssl python-venv
	$(MAKE) -C clients/python venv
	cargo build --quiet --locked --package redis-rl --all-features --example axum
	cd clients/node && npm run --silent lint && npm test --silent

%/node_modules/.package-lock.json: %/package-lock.json
	@$(NEED) node npm
	cd $* && npm ci --ignore-scripts --no-audit --no-fund
