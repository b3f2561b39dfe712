"""Sharpens a picture with a Laplacian pyramid, under stock Halide and under Maar."""
