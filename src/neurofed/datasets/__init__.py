"""Cases, labels, splits, near-copies, caches and phantoms."""
