#!/bin/sh
# Usage: dist.sh
# Packs the built library and command into dist/, next to the archive's checksum.
set -eu
cd "$(dirname "$0")/.."

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml | head -n 1)
name=rl-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
rm -rf dist
mkdir -p "dist/$name"

# Copies into the archive under the same paths, without what tools have left in a folder.
add() {
    tar -cf - --exclude='.*' --exclude=__pycache__ --exclude=node_modules "$@" | tar -xf - -C "dist/$name"
}

add librl.so rl redis.conf.example README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT docs
add --exclude=src --exclude=tests --exclude=Cargo.toml gateway

# What the pages link to goes with them. That may be a page with links of its own.
links=''
until [ "$links" = "$(scripts/links.sh "dist/$name")" ]; do
    links=$(scripts/links.sh "dist/$name")
    for path in $links; do
        add "$path"
    done
done

# The crates that are linked into the two programs ask that their notices go with them.
crates=$(cargo tree --locked --package rl --package rl-cli --edges normal,no-proc-macro --prefix none --format '{p}')
echo "$crates" | awk 'NF { print $1 "-" substr($2, 2) }' | sort -u | while read -r crate; do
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
