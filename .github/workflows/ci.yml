name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-crate, test-python-versions, test-gateway, lint-all, test-all, test-valgrind, test-dist]
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    # Debian 12 has Redis 7.0, and sets the glibc that the release needs.
    container: rust:1.95-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      # The checkout belongs to another user than the container's, which git would refuse.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v3
        if: contains(fromJSON('["test-python-versions", "test-gateway", "lint-all", "test-all"]'), matrix.target)
        with:
          init-shell: none
      - run: make ${{ matrix.target }}
      - uses: actions/upload-artifact@v6
        if: matrix.target == 'test-dist'
        with:
          name: rl
          path: dist/
