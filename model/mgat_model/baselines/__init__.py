"""The four models that the MGAT paper compares itself with."""
