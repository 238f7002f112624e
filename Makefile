# `make help` lists the targets.

RL_SERVER ?= redis-server
export RL_SERVER

NEED := scripts/need.sh
MODULE := --package rl --package rl-core --package rl-harness
BUILT := $(or $(CARGO_TARGET_DIR),target)/release/librl.$(if $(filter Darwin,$(shell uname)),dylib,so)

.PHONY: build help run demo test test-module test-python test-python-versions test-rust test-crate lint clean server

# A running server has the old file mapped, so the new one is renamed over it, never written in it.
build: ## Build ./librl.so (the default)
	@$(NEED) cc libclang
	cargo build --release --locked
	@cmp -s $(BUILT) librl.so || { cp $(BUILT) librl.so.$$$$ && mv librl.so.$$$$ librl.so; }

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

server:
	@$(NEED) $(filter redis-server,$(RL_SERVER)) redis-cli

# Installing Redis through apt also starts one on 6379, without the module.
run: build server ## Start a server with the module on loopback (PORT=6379, or the next free one)
	@port='$(PORT)'; \
	if [ -z "$$port" ]; then \
	    port=6379; \
	    while redis-cli -p $$port PING >/dev/null 2>&1; do port=$$((port + 1)); done; \
	fi; \
	printf '\nIn another terminal, try:\n\n    redis-cli -p %s RL.HIT user:42 5/minute\n\n' $$port; \
	exec $(RL_SERVER) redis.conf.example --port $$port

demo: build server ## Start a server and the metered API example
	@$(NEED) python-venv
	$(MAKE) -C clients/python demo

test: lint lint-bench test-module test-python test-rust test-node test-cli ## Run the linters and every quick test

lint: ## Check the module's formatting and lints
	@$(NEED) cc libclang rustfmt clippy
	cargo fmt --check $(MODULE)
	cargo clippy --locked --all-targets $(MODULE) -- -D warnings

test-module: build server ## Test the module (RL_SERVER=redis-server)
	cargo test --locked $(MODULE)

test-python: build server ## Test the Python client
	@$(NEED) python-venv git openssl rustfmt clippy
	$(MAKE) -C clients/python test

test-python-versions: build server ## Test it on its oldest and newest Python and libraries, and from source
	@$(NEED) git openssl
	$(MAKE) -C clients/python test-versions

test-rust: build server ## Test the Rust client
	@$(NEED) python-venv git rustfmt clippy
	$(MAKE) -C clients/rust test

test-crate: build server ## Test the Rust client's features, its package and its lowest versions
	@$(NEED) git clippy
	$(MAKE) -C clients/rust crate

clean: ## Remove what was built
	rm -rf librl.so rl dist target benches/.venv* benches/out clients/python/.venv*
	rm -rf clients/python/dist clients/python/src/redis_rl/*.so
	rm -rf clients/node/dist clients/node/node_modules benches/node/node_modules

include $(wildcard mk/*.mk)
