"""Times texelrt beside its peers. Run `python -m benchmarks.run --help` from the root of the checkout."""
