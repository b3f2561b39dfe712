"""Python's kernel API and tinygrad's device, each beside its peers."""
