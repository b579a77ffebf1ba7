"""What all routes share: access, limits, bodies, errors and metrics."""
