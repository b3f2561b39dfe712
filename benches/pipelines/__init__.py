"""The Halide pipelines that the benchmark and the demo run."""
