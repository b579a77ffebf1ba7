"""Seeded synthetic shops, for the demo, the tests and the benchmarks."""
