#!/bin/sh
# Usage: links.sh FOLDER
# Prints each file or folder that a Markdown page under FOLDER links to, as a path from FOLDER.
set -eu
cd "$1"

find . -name '*.md' | while read -r page; do
    grep -o '](\([^#):]\{1,\}\)[#)]' "$page" | sed "s|^](\(.*\).\$|${page%/*}/\1|"
done | sed -e ':up' -e 's|/[^/.][^/]*/\.\./|/|' -e 't up' -e 's|^\./||' -e 's|/$||' | sort -u
