//! Views: datasets that rearrange the rows or columns of others, and copy none.

mod best_fit;
mod classes;
mod columns;
mod concat;
mod dates;
mod flatten;
mod folds;
mod groups;
mod keys;
mod mix;
mod packed;
mod rolling;
mod rows;
mod sequences;
mod series;
mod sort;
mod split;
mod token_stream;
mod unique;
mod windows;

pub(super) use classes::Omit;
pub use columns::zip;
pub use concat::concat;
pub use folds::FoldOptions;
pub use mix::mix;
pub use packed::{PackOptions, TooLong};
pub use rolling::RollingOptions;
pub use sequences::cu_seqlens;
pub use sort::{NullPlacement, SortOptions};
pub use split::SplitOptions;
pub use unique::UniqueOptions;
pub use windows::WindowOptions;

use super::Dataset;
use super::identity::Identity;
use crate::error::Result;
use crate::value::spans;

/// A view's identity, from what made it, the datasets that it views, and its parameters.
fn identity<'a>(
    kind: &str,
    parents: impl IntoIterator<Item = &'a Dataset>,
    parameters: &[impl bytemuck::Pod],
) -> Result<Identity> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(kind.as_bytes());
    let parents = Vec::from_iter(parents.into_iter().map(|parent| parent.identity));
    for parent in &parents {
        hasher.update(format!(" {parent}").as_bytes());
    }
    hasher.update(b"\n");
    for span in spans(parameters.len(), 0) {
        hasher.update(bytemuck::cast_slice(&parameters[span?]));
    }
    Ok(Identity::of_view(hasher.finalize().into(), parents))
}

/// Divides `total` in proportion to `shares`, by rounding their running sums.
fn apportion(total: u64, shares: &[f64]) -> Vec<u64> {
    let whole: f64 = shares.iter().sum();
    let (mut sum, mut given) = (0.0, 0);
    let next = |share: &f64| {
        sum += share;
        let end = ((sum / whole * total as f64 + 0.5).floor() as u64).min(total);
        end - std::mem::replace(&mut given, end)
    };
    shares.iter().map(next).collect()
}
