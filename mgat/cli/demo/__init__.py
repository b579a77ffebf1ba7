"""The synthetic shop and shoppers of `mgat demo`."""
