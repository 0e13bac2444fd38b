"""The operator's web panel."""
