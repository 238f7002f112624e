#!/bin/sh
# Usage: valgrind-server.sh ARGUMENT...
# redis-server under valgrind. The first memory error ends it, which fails the test that runs it.
set -eu

[ "$1" != --version ] || exec redis-server --version
# Valgrind can take the allocator's place only where that is a shared library, as in Debian's build.
if redis-server --version | grep -q jemalloc &&
    ! ldd "$(command -v redis-server)" | grep -q jemalloc; then
    echo "This redis-server has jemalloc built in, which hides its heap from valgrind." >&2
    exit 1
fi
# The server points into the middle of its strings, so only definite leaks mean anything.
exec valgrind --error-exitcode=99 --exit-on-first-error=yes --child-silent-after-fork=yes \
    --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite \
    --keep-debuginfo=yes redis-server "$@"
