"""A whole federation on one machine, made of real fx processes."""
