"""The maths of MGAT: arrays in, arrays out."""
