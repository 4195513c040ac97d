//! Rows that come from a program.
