# The gateway's tests that need more than nginx and Caddy. `test-cli` runs the others.

.PHONY: test-gateway

test-gateway: build server ## Test the gateway with Traefik, promtool and the Python client
	@$(NEED) nginx caddy promtool python-venv
	$(MAKE) -C clients/python venv
	traefik=$$(scripts/conda.sh tools/traefik traefik 3.7.1) && \
	    TRAEFIK=$$traefik PYTHON='$(CURDIR)/clients/python/.venv/bin/python' \
	    cargo test --locked --package rl-cli --test gateway -- --ignored
