#!/bin/sh
# Usage: servers.sh [NAME]
# Prints the path of a supported server's program, such as redis-8.8, and first installs it from
# conda-forge if need be. Without a name, lists the names.
set -eu

names='redis-6.2 redis-7.0 redis-7.2 redis-7.4 redis-8.8 valkey-9.1'
[ $# -gt 0 ] || exec echo "$names"

case $1 in
redis-6.2) program=redis-server version=6.2.6 ;;
redis-7.2) program=redis-server version=7.2.11 ;;
redis-7.4) program=redis-server version=7.4.7 ;;
redis-8.8) program=redis-server version=8.8.0 ;;
valkey-9.1) program=valkey-server version=9.1.0 ;;
redis-7.0)
    # Debian 12 and Ubuntu 24.04 have a later 7.0 than conda-forge.
    if redis-server --version 2>/dev/null | grep -q ' v=7\.0\.'; then
        command -v redis-server
        exit
    fi
    program=redis-server version=7.0.12
    ;;
*)
    echo "Unknown server '$1'. Choose from: $names" >&2
    exit 2
    ;;
esac
exec "$(dirname "$0")/conda.sh" "servers/$1" "$program" "$version"
