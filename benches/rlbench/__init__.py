"""The benchmark of rl. docs/performance.md describes its method."""
