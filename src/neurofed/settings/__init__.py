"""The plan that all parties share, and the settings that each site keeps to itself."""
