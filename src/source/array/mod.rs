//! Arrays: files whose rows all have the same shape.

pub(super) mod cifar;
mod dense;
mod elements;
pub(super) mod idx;
pub(super) mod megatron;
pub(super) mod npy;
pub(super) mod npz;
mod numpy;
mod scipy;
pub(super) mod tokens;
