//! [`MixUp`] and [`CutMix`] on a batch's columns.

use super::Batch;
use crate::error::{Error, Result};
use crate::schema::Schema;
use crate::transform::batch::{CutMix, MixUp, Mixed};
use crate::value::{Tensor, Value};

impl MixUp {
    /// Mixes a batch, as the function of [`Loader::apply`](crate::Loader::apply) may.
    pub fn apply(&self, batch: Batch, seed: u64) -> Result<Batch> {
        batch.mixed([&self.column, &self.labels], |batch, rows, labels| {
            self.mix(rows, labels, batch.pad, seed)
        })
    }
}

impl CutMix {
    /// Mixes a batch, as the function of [`Loader::apply`](crate::Loader::apply) may.
    pub fn apply(&self, batch: Batch, seed: u64) -> Result<Batch> {
        let layout = self.layout.or(batch.columns[batch.columns.position(&self.column)?].layout);
        batch.mixed([&self.column, &self.labels], |batch, images, labels| {
            Self { layout, ..self.clone() }.mix(images, labels, batch.pad, seed)
        })
    }
}

impl Batch {
    fn mixed(
        mut self,
        names: [&str; 2],
        mix: impl FnOnce(&Self, &Tensor<'_>, &Tensor<'_>) -> Result<Mixed>,
    ) -> Result<Self> {
        for name in names {
            let nulls = self.nulls(name)?.unwrap_or_default();
            if let Some(slot) = nulls.iter().take(self.len() - self.pad).position(|&null| null) {
                let problem = "a null cannot be mixed; leave such rows out with subset";
                return Err(Error::row(name, self.indices()[slot], problem));
            }
        }
        let mixed = mix(&self, self.tensor(names[0])?, self.tensor(names[1])?)?;
        let mut columns = self.columns.shared().to_vec();
        for (name, tensor) in names.into_iter().zip(mixed) {
            let at = self.columns.position(name)?;
            let column = &mut std::sync::Arc::make_mut(&mut columns[at]).bare;
            (column.dtype, column.shape) = (tensor.dtype(), tensor.shape()[1..].to_vec());
            self.values[at].0 = Value::Tensor(tensor);
        }
        self.columns = Schema::new(columns);
        Ok(self)
    }
}
