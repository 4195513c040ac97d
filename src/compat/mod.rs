//! MXNet's iterators and fei-nn's metrics, on top of the public API.
