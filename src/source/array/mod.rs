//! Arrays: files whose rows all have the same shape.

mod cifar;
mod dense;
mod elements;
mod idx;
mod npy;
mod npz;
mod numpy;
mod scipy;
mod tokens;

use super::Format;
use super::table::Typed;

pub(super) const FORMATS: &[&dyn Format] = &[
    &npy::Npy,
    &Typed(&npz::Npz),
    &tokens::Tokens,
    // A row of CIFAR can begin with the bytes that IDX does.
    &Typed(&cifar::CIFAR10),
    &Typed(&cifar::CIFAR100),
    &idx::Idx,
];
