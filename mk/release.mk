# The release archive, and installing.

.PHONY: dist install test-dist

PREFIX ?= /usr/local
BIN_DIR = $(PREFIX)/bin
MODULE_DIR = $(PREFIX)/lib/redis/modules

dist: build cli ## Pack the library, the command and the manual into dist/, with a checksum
	scripts/dist.sh

# Unlike `build` and `cli`, these need no cargo when their file is up to date, and `sudo` seldom finds one.
librl.so: Cargo.toml Cargo.lock $(shell find src core/src -name '*.rs')
	$(MAKE) build
	@touch $@

rl: Cargo.toml Cargo.lock $(shell find cli/src gateway/src clients/rust/src core/src -type f)
	$(MAKE) cli
	@touch $@

# A running server or gateway has the old file mapped, so the new one is renamed over it.
install: librl.so rl ## Install the library and the command (PREFIX=/usr/local, DESTDIR=)
	install -d '$(DESTDIR)$(MODULE_DIR)' '$(DESTDIR)$(BIN_DIR)'
	install -m 755 rl '$(DESTDIR)$(BIN_DIR)/rl.new'
	mv -f '$(DESTDIR)$(BIN_DIR)/rl.new' '$(DESTDIR)$(BIN_DIR)/rl'
	install -m 755 librl.so '$(DESTDIR)$(MODULE_DIR)/librl.so.new'
	mv -f '$(DESTDIR)$(MODULE_DIR)/librl.so.new' '$(DESTDIR)$(MODULE_DIR)/librl.so'
	@printf '\nAdd to redis.conf:\n\n    loadmodule %s\n\n' '$(MODULE_DIR)/librl.so'

test-dist: dist server ## Test the archive, `make install` and the stated glibc
	@$(NEED) objdump
	scripts/test-dist.sh
