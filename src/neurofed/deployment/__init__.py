"""Getting a federation going across machines: site kits, and checks of either role."""
