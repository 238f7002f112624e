#!/bin/sh
# Usage: load-once.sh PROGRAM [FILE] [OPTION...]
# Runs the program without each --loadmodule whose module the configuration file loads too.
#
# The Redis image names every module on the command line, and CONFIG REWRITE copies those into the
# file. A server that is told twice to load a module does not start.
set -eu

file=${2:-}

is_in_file() {
    [ -f "$file" ] && tr -d "\"'\r" <"$file" | awk -v name="${1##*/}" '
        tolower($1) == "loadmodule" { sub(".*/", "", $2); if ($2 == name) found = 1 }
        END { exit !found }'
}

# Each word is taken from the front, and put at the back if it stays.
is_dropped=false
for word; do
    shift
    case $word in
    --loadmodule) is_in_file "${1:-}" && is_dropped=true || is_dropped=false ;;
    --*) is_dropped=false ;;
    esac
    $is_dropped || set -- "$@" "$word"
done
exec "$@"
