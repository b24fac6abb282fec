"""Code that runs at the aggregator. It never reads a scan."""
