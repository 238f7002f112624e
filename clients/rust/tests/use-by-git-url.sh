#!/bin/sh
# Compiles the README's program in a new project outside the checkout, which takes the crate by a git URL.
set -eu

crate=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$crate/../../target}"

# A repository of the files as they are now, with the module's crate at its root as users find it.
# Its path never changes, so cargo keeps one copy of it.
repository=$crate/../../target/git-snapshot
rm -rf "$repository"
mkdir -p "$repository"
tar -C "$crate/../.." --exclude=target --exclude=node_modules --exclude=.venv -cf - \
    Cargo.toml benches/load cli clients core fuzz gateway src tests/harness |
    tar -C "$repository" -xf -
git -C "$repository" init --quiet
git -C "$repository" add .
git -C "$repository" -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false \
    commit --quiet --message snapshot

cargo new --quiet --vcs none "$scratch/app"
cd "$scratch/app"
cat >>Cargo.toml <<END
redis-rl = { git = "file://$repository" }
axum = { version = "0.8", default-features = false, features = ["http1", "tokio"] }
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }

[profile.dev]
debug = false
END
awk '/^```/ { inside = /^```rust/; next } inside' "$crate/README.md" >src/main.rs
cp "$crate/../../Cargo.lock" .
cargo check

if grep -E '^name = "(bindgen|clang-sys|rl)"' Cargo.lock; then
    echo 'The client must not depend on the module or on libclang.' >&2
    exit 1
fi
