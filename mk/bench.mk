# The benchmark. docs/performance.md lists its options.

.PHONY: bench bench-docs lint-bench

BENCH_VENV := benches/.venv
BENCH_LINT_VENV := benches/.venv-lint
BENCH_LOAD := --package load

bench: export OTHER_COMMAND := $(OTHER_COMMAND)
bench: build $(BENCH_VENV)/.ready ## Run the benchmark (ONLY=server,lists QUICK=1 BENCH_SERVER=path)
	@$(NEED) taskset
	cargo build --quiet --release --locked $(BENCH_LOAD)
	@if echo '$(or $(ONLY),fastapi)' | grep -Eqi 'fastapi|flask|axum|gateway'; then $(NEED) wrk; fi
	@if echo '$(or $(ONLY),axum)' | grep -qi axum; then \
	    cargo build --release --locked --package redis-rl --example bench_server; \
	fi
	@if echo '$(or $(ONLY),gateway)' | grep -qi gateway; then \
	    cargo build --release --locked --package rl-gateway --example empty_handler; \
	fi
	@if echo '$(or $(ONLY),express)' | grep -Eqi 'express|flood'; then \
	    $(NEED) wrk && $(MAKE) node-client benches/node/node_modules/.package-lock.json; \
	fi
	@if echo '$(or $(ONLY),envoy)' | grep -qi envoy; then \
	    cargo build --release --locked --package rl-gateway --example empty_grpc; \
	fi
	@if echo '$(or $(ONLY),gateway)' | grep -Eqi 'gateway|envoy|replay'; then $(MAKE) cli; fi
	@server='$(BENCH_SERVER)'; \
	if [ -z "$$server" ] && ! server=$$(scripts/servers.sh redis-8.8); then \
	    $(NEED) $(filter redis-server,$(RL_SERVER)) || exit; \
	    server='$(RL_SERVER)'; \
	    echo "Without Redis 8.8, this run uses $$server. Older servers have no INCREX to compare with."; \
	fi; \
	PYTHONPATH=benches exec $(BENCH_VENV)/bin/python -m rlbench --server "$$server" --only '$(ONLY)' \
	    $(if $(filter-out 0 no false,$(QUICK)),--quick) $(if $(ROUNDS),--rounds '$(ROUNDS)') \
	    $(if $(RL_MODULE),--module '$(RL_MODULE)') \
	    $(if $(OTHER_MODULE),--other-module '$(OTHER_MODULE)') --other-command "$$OTHER_COMMAND"

bench-docs: ## Write the last whole run of the benchmark into docs/performance.md
	PYTHONPATH=benches python3 -m rlbench.publish

lint-bench: $(BENCH_LINT_VENV)/.ready ## Check the benchmark's formatting, lints and types
	@$(NEED) cc rustfmt clippy
	cd benches && .venv-lint/bin/ruff check . && .venv-lint/bin/ruff format --check .
	cd benches && .venv-lint/bin/mypy
	cargo fmt --check $(BENCH_LOAD)
	cargo clippy --locked $(BENCH_LOAD) -- -D warnings

$(BENCH_VENV)/.ready: benches/requirements.txt clients/python/pyproject.toml \
    $(shell find clients/python/src clients/python/native clients/core/src core/src -name '*.py' -o -name '*.rs')
	@$(NEED) python-venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $< ./clients/python
	touch $@

$(BENCH_LINT_VENV)/.ready: benches/requirements-lint.txt
	@$(NEED) python-venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@
