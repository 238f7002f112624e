#!/bin/sh
# Usage: conda.sh FOLDER PROGRAM VERSION [PACKAGE...]
# Prints the path of PROGRAM in FOLDER of the project's cache, and first installs the conda-forge
# package of that name there if need be, or else the PACKAGEs, all at that version.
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
    packages="$2=$3"
    [ $# -eq 3 ] || packages=$(version=$3 && shift 3 && printf "%s=$version " "$@")
    # shellcheck disable=SC2086
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        $packages >&2
fi
echo "$prefix/bin/$2"
