"""The benchmark. Run it with scripts/bench; docs/performance.md has the method and the figures."""
