#!/bin/sh
# Compiles the crate and the two core crates with the lowest version of each dependency that they declare.
set -eu

root=$(cd "$(dirname "$0")/../../.." && pwd)
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$root/target}"

# A workspace of the three alone, because other members and the tests would raise the versions.
scratch=$root/target/lowest-versions
rm -rf "$scratch"
mkdir -p "$scratch"
tar -C "$root" -cf - clients/rust/src clients/rust/README.md clients/core/src core/src | tar -C "$scratch" -xf -

# Prints the tables of a manifest whose headings match a pattern.
tables() {
    awk -v pattern="$2" '/^\[/ { wanted = ($0 ~ pattern) } wanted' "$root/$1"
}
for crate in clients/rust clients/core core; do
    tables "$crate/Cargo.toml" '^.(package|features|dependencies).$' >"$scratch/$crate/Cargo.toml"
done
{
    printf '[workspace]\nresolver = "3"\nmembers = ["clients/rust", "clients/core", "core"]\n'
    tables Cargo.toml '^.(workspace.package|profile.dev).$'
} >"$scratch/Cargo.toml"

cd "$scratch"
# Cargo has this flag only as an unstable one.
RUSTC_BOOTSTRAP=1 cargo generate-lockfile -Z direct-minimal-versions
cargo check --locked --all-features
