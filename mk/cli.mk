# The `rl` command.

.PHONY: cli test-cli test-logs

CLI := --package rl-cli --package rl-gateway
BUILT_CLI := $(or $(CARGO_TARGET_DIR),target)/release/rl
CLI_RUFF = $(or $(RL_PYTHON),clients/python/.venv/bin/python) -m ruff
CLI_PYTHON_FILES := --config clients/python/pyproject.toml cli/tests gateway/tests

# A running gateway has the old file mapped, so the new one is renamed over it.
cli: ## Build ./rl, the command for operators
	@$(NEED) cc
	cargo build --release --locked --package rl-cli
	@cmp -s $(BUILT_CLI) rl || { cp $(BUILT_CLI) rl.$$$$ && mv rl.$$$$ rl; }

# Debian keeps nginx where only root looks, and need.sh unpacks what is missing into target/programs.
test-cli test-logs test-gateway: export PATH := $(PATH):/usr/sbin:$(CURDIR)/target/programs

# RL_PYTHON names another interpreter with the client.
test-cli: build server ## Test the command and the gateway
	@$(NEED) rustfmt clippy nginx caddy curl openssl python-venv
	$(if $(RL_PYTHON),,$(MAKE) -C clients/python venv)
	$(CLI_RUFF) check $(CLI_PYTHON_FILES) && $(CLI_RUFF) format --check $(CLI_PYTHON_FILES)
	cargo fmt --check $(CLI)
	cargo clippy --locked --all-targets $(CLI) -- -D warnings
	cargo test --locked $(CLI)

test-logs: ## Test rl replay on the logs of HAProxy, Traefik and Envoy
	@$(NEED) haproxy
	traefik=$$(scripts/conda.sh tools/traefik traefik 3.7.1) && envoy=$$(scripts/envoy.sh) && \
	    TRAEFIK=$$traefik ENVOY=$$envoy cargo test --locked $(CLI) --test commands -- --ignored real_logs::
