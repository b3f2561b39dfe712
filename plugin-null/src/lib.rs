//! Maar's plugin without a GPU, for snapshots and failure tests.
