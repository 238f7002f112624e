#!/bin/sh
# Usage: test-dist.sh
# Tries the archive in dist/ as someone who downloaded it would, then `make install`.
set -eu
cd "$(dirname "$0")/.."
checkout=$PWD
scratch=$(mktemp -d)
server=''
trap '[ -z "$server" ] || kill "$server"; rm -rf "$scratch"' EXIT

fail() {
    echo "FAILED: $1" >&2
    exit 1
}

# Starts a server with the given arguments, and checks that it limits and that $command works with it.
try_server() {
    "${RL_SERVER:-redis-server}" "$@" --port 0 --unixsocket "$scratch/socket" >"$scratch/log" &
    server=$!
    tries=600
    until [ "$(redis-cli -s "$scratch/socket" PING 2>&1)" = PONG ]; do
        tries=$((tries - 1))
        [ "$tries" -gt 0 ] || fail "the server did not start: $(cat "$scratch/log")"
        sleep 0.1
    done
    replies=$(redis-cli -s "$scratch/socket" --csv -r 2 RL.FIXED k 60 NOW 1 LIMIT 1 | xargs)
    [ "$replies" = '1,0,0,60000 0,0,60000,60000' ] || fail "the module replied $replies"
    "$command" doctor --url "unix://$scratch/socket" >/dev/null || fail "$command found a problem"
    kill "$server"
    wait "$server"
    server=''
}

cp dist/* "$scratch"
cd "$scratch"
sha256sum --check ./*.sha256
tar -xzf ./*.tar.gz
cd rl-*/
for file in README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT THIRD-PARTY-LICENSES; do
    [ -s "$file" ] || fail "the archive lacks $file"
done
for path in $("$checkout/scripts/links.sh" .); do
    [ -e "$path" ] || fail "a page of the archive links to $path, which isn't there"
done
command=./rl
try_server redis.conf.example

glibc_of() {
    objdump -p "$1" | sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p' | sort -V | tail -n 1
}

grep -qF "command needs glibc $(glibc_of rl)." docs/operations.md ||
    fail "the command needs glibc $(glibc_of rl), which is not what docs/operations.md states"
glibc=$(glibc_of librl.so)
grep -qF "glibc $glibc or later" docs/operations.md ||
    fail "this build needs glibc $glibc, which is not what docs/operations.md states"

make -s -C "$checkout" install DESTDIR="$scratch/staged root" PREFIX=/opt/rl >/dev/null
installed="$scratch/staged root/opt/rl/lib/redis/modules/librl.so"
command="$scratch/staged root/opt/rl/bin/rl"
[ "$(find "$scratch/staged root" -type f | sort)" = "$(printf '%s\n' "$command" "$installed")" ] ||
    fail "make install strayed"
try_server --save '' --loadmodule "$installed"

echo "The archive and what make install installs both work. The library needs glibc $glibc."
