"""Maar's benchmark and demo. Run them with `cargo xtask bench` and `cargo xtask demo`."""
