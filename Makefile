# `make help` lists the targets.

PORT ?= 6379
RL_SERVER ?= redis-server
export RL_SERVER

NEED := scripts/need.sh
BUILT := $(or $(CARGO_TARGET_DIR),target)/release/librl.$(if $(filter Darwin,$(shell uname)),dylib,so)

.PHONY: build help run demo test test-module test-python test-rust lint clean server

# A running server has the old file mapped, so the new one is renamed over it, never written in it.
build: ## Build ./librl.so (the default)
	@$(NEED) cc libclang
	cargo build --release --locked
	@cmp -s $(BUILT) librl.so || { cp $(BUILT) librl.so.$$$$ && mv librl.so.$$$$ librl.so; }

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

server:
	@$(NEED) $(filter redis-server,$(RL_SERVER)) redis-cli

run: build server ## Start a server with the module on loopback (PORT=6379)
	@printf '\nIn another terminal, try:\n\n    redis-cli -p $(PORT) RL.FIXED user:42 60 LIMIT 5\n\n'
	$(RL_SERVER) redis.conf.example --port $(PORT)

demo: build server ## Start a server and the FastAPI example
	@$(NEED) python-venv
	$(MAKE) -C clients/python demo

test: lint lint-bench test-module test-python test-rust ## Run the linters and every quick test

lint: ## Check the module's formatting and lints
	@$(NEED) cc libclang rustfmt clippy
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings

test-module: build server ## Test the module (RL_SERVER=redis-server)
	cargo test --locked

test-python: build server ## Test the Python client
	@$(NEED) python-venv git
	$(MAKE) -C clients/python test

test-rust: build server ## Test the Rust client and the Node example
	@$(NEED) python-venv git node npm rustfmt clippy
	$(MAKE) -C clients/rust test

clean: ## Remove what was built
	rm -rf librl.so dist target clients/rust/target clients/python/.venv

include $(wildcard mk/*.mk)
