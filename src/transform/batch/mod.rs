//! Steps on whole batches.
