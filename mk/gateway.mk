# The gateway's tests that need more than Debian's nginx and Caddy. `test-cli` runs the others.

.PHONY: test-gateway

GATEWAY_TESTS := cargo test --locked --package rl-gateway --test gateway --

# The first run has the oldest Traefik, and the second the newest of each proxy but Envoy.
test-gateway: build server ## Test the gateway with each proxy, Prometheus and the Python client
	@$(NEED) nginx caddy promtool prometheus curl openssl python-venv
	$(MAKE) -C clients/python venv
	cargo build --locked --package rl-cli
	set -e; PYTHON='$(CURDIR)/clients/python/.venv/bin/python'; \
	RL_ENVOY=$$(scripts/envoy.sh); \
	RL_TRAEFIK=$$(scripts/conda.sh tools/traefik-3.0 traefik 3.0.0); \
	export PYTHON RL_ENVOY RL_TRAEFIK; \
	$(GATEWAY_TESTS) --ignored; \
	RL_TRAEFIK=$$(scripts/conda.sh tools/traefik traefik 3.7.1); \
	RL_NGINX=$$(scripts/conda.sh tools/nginx nginx 1.31.1); \
	RL_CADDY=$$(scripts/conda.sh tools/caddy caddy 2.11.2); \
	export RL_NGINX RL_CADDY; \
	$(GATEWAY_TESTS) --include-ignored proxies:: --skip envoy
