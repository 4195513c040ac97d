//! Repair and garbage collection.
