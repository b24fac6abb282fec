"""Predicting an endpoint, such as MGMT methylation, from 3D cases."""
