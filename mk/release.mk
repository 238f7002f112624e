# The release archive, and installing.

.PHONY: dist install test-dist

PREFIX ?= /usr/local
MODULE_DIR = $(PREFIX)/lib/redis/modules

dist: build ## Pack the library into dist/, with a checksum
	scripts/dist.sh

# Unlike `build`, this needs no cargo when the library is up to date, and `sudo` seldom finds one.
librl.so: Cargo.toml Cargo.lock $(shell find src core/src -name '*.rs')
	$(MAKE) build
	@touch $@

# A running server has the old file mapped, so the new one is renamed over it.
install: librl.so ## Install the library (PREFIX=/usr/local, DESTDIR=)
	install -d '$(DESTDIR)$(MODULE_DIR)'
	install -m 755 librl.so '$(DESTDIR)$(MODULE_DIR)/librl.so.new'
	mv -f '$(DESTDIR)$(MODULE_DIR)/librl.so.new' '$(DESTDIR)$(MODULE_DIR)/librl.so'
	@printf '\nAdd to redis.conf:\n\n    loadmodule %s\n\n' '$(MODULE_DIR)/librl.so'

test-dist: dist server ## Test the archive, `make install` and the stated glibc
	@$(NEED) objdump
	scripts/test-dist.sh
