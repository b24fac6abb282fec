"""What the aggregator and the sites agree on: messages, phases and secure aggregation."""
