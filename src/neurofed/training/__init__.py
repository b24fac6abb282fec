"""What a site computes: features, statistics, updates and scores."""
