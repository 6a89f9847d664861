"""Compiled loops and element laws: arrays in, arrays out."""
