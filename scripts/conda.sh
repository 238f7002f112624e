#!/bin/sh
# Usage: conda.sh FOLDER PROGRAM VERSION
# Prints the path of PROGRAM in FOLDER of the project's cache, and first installs the conda-forge
# package of that name there if need be.
set -eu

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/rl/$1
if [ ! -x "$prefix/bin/$2" ]; then
    if ! command -v micromamba >/dev/null; then
        cat >&2 <<END
micromamba is missing, and is needed to install $2 $3. Install it, then try again:

    https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html

END
        exit 1
    fi
    echo "Installing $2 $3 from conda-forge into $prefix" >&2
    # An interrupted install leaves a folder that micromamba refuses to use.
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "$2=$3" >&2
fi
echo "$prefix/bin/$2"
