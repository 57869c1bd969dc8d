"""The demo, and what it shares with the tests and the benchmarks. Not installed."""
