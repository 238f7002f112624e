# The long tests.

.PHONY: test-all test-valgrind fuzz soak lint-all

SERVERS ?= $(shell scripts/servers.sh)
FUZZ_SECONDS ?= 600

# A new cluster idles for two seconds, so many tests run at once. On the newer servers the module
# finds keys in another way under the production set-up, so they also run without it.
test-all: build server ## Test the module on every supported server (SERVERS="redis-8.8 ...")
	@set -e; for name in $(SERVERS); do \
	    program=$$(scripts/servers.sh $$name); \
	    case $$name in redis-[67].*) setups=production ;; *) setups='production plain' ;; esac; \
	    for setup in $$setups; do \
	        echo "Testing on $$name, in the $$setup set-up"; \
	        RL_SERVER=$$program RL_SETUP=$$setup \
	            cargo test --locked --quiet --test module -- --test-threads 10; \
	    done; \
	done

test-valgrind: build ## Look for memory errors and leaks with valgrind
	@$(NEED) redis-server redis-cli valgrind
	RL_SERVER='$(CURDIR)/scripts/valgrind-server.sh' cargo test --locked --test module -- \
	    --include-ignored valgrind:: damage:: formats:: upgrades::an_unload

fuzz: ## Fuzz the parsers, receipts and each stored format (FUZZ_SECONDS=600 each)
	scripts/fuzz.sh $(FUZZ_SECONDS)

soak: build server ## Check that memory returns after 50 million hits
	@$(NEED) redis-benchmark
	cargo test --locked --test module -- --ignored --nocapture soak::

lint-all: ## Check the scripts, the workflows and the fuzz targets
	@$(NEED) cc g++ rustfmt clippy shellcheck
	shellcheck scripts/*.sh .ci/run
	actionlint=$$(scripts/conda.sh tools/actionlint actionlint 1.7.12) && \
	    "$$actionlint" .github/workflows/*.yml
	cd fuzz && cargo fmt --check && cargo clippy --locked -- -D warnings
