"""`mgat compare`: models and variants of MGAT side by side, on one split."""
