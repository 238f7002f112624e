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

  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    name: wheel on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - uses: PyO3/maturin-action@v1
        with:
          manylinux: "2014"
          args: --release --locked --strip --out dist --manifest-path clients/python/Cargo.toml
      - run: |
          pip install dist/*.whl
          python -c 'import redis_rl; assert redis_rl.Limiter.from_url("memory://").hit("a", "1/day")'
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/
