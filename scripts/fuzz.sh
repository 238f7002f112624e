#!/bin/sh
# Usage: fuzz.sh SECONDS [TARGET...]
# Runs the fuzz targets one after another, each for SECONDS, and stops at the first finding.
set -eu
cd "$(dirname "$0")/.."
seconds=$1
shift

scripts/need.sh cc g++
cargo fuzz --version >/dev/null 2>&1 || cargo install --locked cargo-fuzz

[ $# -gt 0 ] || set -- arguments policy receipt envoy_receipt ledger list bucket counter
for target; do
    corpus=fuzz/corpus/$target
    mkdir -p "$corpus"
    [ ! -d "fuzz/seeds/$target" ] || cp "fuzz/seeds/$target"/* "$corpus"
    # The code under test has no `unsafe`, so overflow checks and assertions do for a sanitizer,
    # which would need nightly Rust.
    nice -n 19 cargo fuzz run --release --debug-assertions --sanitizer none "$target" -- \
        -max_total_time="$seconds" -max_len=2048 -timeout=60 -verbosity=0 -print_final_stats=1
done
