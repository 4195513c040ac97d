//! A mean image in MXNet's NDArray file format.

use std::io::Write;
use std::path::Path;

use crate::error::{At, Location, Result};

const LIST_MAGIC: u64 = 0x112;
/// From this version of an array on, sizes are 64-bit. Before it there was no magic.
const V1: u32 = 0xf993_fac8;
/// This version and the next also record how the array is stored.
const V2: u32 = 0xf993_fac9;
const CPU: u32 = 1;
const NAME: &[u8] = b"mean_img";

/// The file's bytes up to its first array's elements, for dense `f32` on the CPU.
fn header(version: Option<u32>, shape: &[usize]) -> Vec<u8> {
    let mut bytes = [LIST_MAGIC, 0, 1].map(u64::to_le_bytes).concat();
    let words = version.into_iter().chain(version.filter(|&version| version >= V2).map(|_| 0));
    bytes.extend(words.chain([shape.len() as u32]).flat_map(u32::to_le_bytes));
    let width = if version.is_some() { 8 } else { 4 };
    bytes
        .extend(shape.iter().flat_map(|&size| (size as u64).to_le_bytes().into_iter().take(width)));
    bytes.extend([CPU, 0, 0].map(u32::to_le_bytes).concat());
    bytes
}

pub(super) fn read(path: &Path, shape: &[usize]) -> Result<Vec<f64>> {
    let bytes = crate::storage::at(path)?.read(path, u64::MAX)?;
    let versions = [None, Some(V1), Some(V2), Some(V2 + 1)];
    let rest =
        versions.into_iter().find_map(|version| bytes.strip_prefix(&header(version, shape)[..]));
    let samples = shape.iter().fold(1usize, |all, &size| all.saturating_mul(size));
    let values = rest.and_then(|rest| rest.as_chunks().0.get(..samples));
    let problem = || {
        format!(
            "it is not an NDArray file with one f32 array of shape {shape:?}; remove it to have it made again"
        )
    };
    let values = values.ok_or_else(|| Location::file(path).error(problem()))?;
    Ok(values.iter().map(|&value| f32::from_le_bytes(value).into()).collect())
}

/// Writes the file atomically, since every rank may be making it.
pub(super) fn write(path: &Path, shape: &[usize], values: impl Iterator<Item = f32>) -> Result<()> {
    let mut bytes = header(Some(V2), shape);
    bytes.extend(values.flat_map(f32::to_le_bytes));
    bytes.extend([1, NAME.len() as u64].map(u64::to_le_bytes).concat());
    bytes.extend(NAME);
    let create = |path: &Path| std::fs::File::create_new(path);
    let mut file =
        tempfile::Builder::new().make_in(path.parent().unwrap_or(path), create).at(path)?;
    file.write_all(&bytes).at(path)?;
    file.persist(path).map(drop).map_err(|failed| failed.error).at(path)
}
