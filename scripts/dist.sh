#!/bin/sh
# Usage: dist.sh
# Packs the built library into dist/, next to the archive's checksum.
set -eu
cd "$(dirname "$0")/.."

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml | head -n 1)
name=rl-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
rm -rf dist
mkdir -p "dist/$name"
cp -R librl.so redis.conf.example LICENSE-APACHE LICENSE-MIT docs "dist/$name"

# The crates that are linked into the library ask that their notices go with it.
crates=$(cargo tree --locked --edges normal,no-proc-macro --prefix none --format '{p}')
echo "$crates" | awk 'NR > 1 { print $1 "-" substr($2, 2) }' | sort -u | while read -r crate; do
    for file in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$crate"/LICENSE*; do
        [ -f "$file" ] || continue
        printf '\n==== %s: %s\n\n' "$crate" "${file##*/}"
        cat "$file"
    done
done >"dist/$name/THIRD-PARTY-LICENSES"

cd dist
chmod -R u=rwX,go=rX "$name"
tar --owner=0 --group=0 --numeric-owner -czf "$name.tar.gz" "$name"
rm -r "$name"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
echo "Wrote dist/$name.tar.gz"
