//! A column's list of transforms, compiled once and run on each batch.

use super::Transform;
use super::elements::Elements;
use super::image::{Images, Run};
use crate::decode::Size;
use crate::error::Result;
use crate::random::Draws;
use crate::schema::Column;
use crate::value::{BadRow, Cells, Packed, Pool, Value};

/// Stands for a side that only the rows will tell. It is above any number of decoded channels.
const OPEN: usize = 4099;

/// What turns one column's cells into its value in a batch.
pub(crate) struct Pipeline {
    /// What comes first on images, and the transforms that are left for `elements`.
    images: Option<(Images, Vec<Transform>)>,
    elements: Elements,
    output: Column,
}

impl Pipeline {
    pub(crate) fn compile(column: &Column, transforms: &[Transform]) -> Result<Self> {
        let needs_images =
            |transform: &&Transform| column.image || transform.role(0).needs_images();
        let Some(first) = transforms.iter().find(needs_images) else {
            let elements = Elements::compile(column, transforms)?;
            return Ok(Self { images: None, output: elements.output.clone(), elements });
        };
        let mut images = Images::new(column).map_err(|problem| first.refusal(column, &problem))?;
        let mut rest = Vec::new();
        for (place, transform) in transforms.iter().enumerate() {
            let role = transform.role(images.channels());
            rest.extend(role.is_on_numbers().then(|| transform.clone()));
            images.add(place, role).map_err(|problem| transform.refusal(column, &problem))?;
        }
        let size = images.size().unwrap_or(Size { width: OPEN, height: OPEN });
        let elements = Elements::compile(&images.pixels(size), &rest)?;
        let mut output = elements.output.clone();
        if images.size().is_none() {
            output.shape.iter_mut().filter(|len| **len >= OPEN).for_each(|len| *len = 0);
        }
        Ok(Self { images: Some((images, rest)), elements, output })
    }

    /// The column that batches have. An axis whose length depends on the images is given as 0.
    pub(crate) fn output(&self) -> &Column {
        &self.output
    }

    /// Builds the batch's value. The inner error names a row that cannot be transformed.
    pub(crate) fn run(
        &self,
        cells: &Cells<'_>,
        draws: Draws<'_>,
        pool: &Pool,
    ) -> Result<Result<Value, BadRow>> {
        let Some((images, rest)) = &self.images else { return self.elements.run(cells, pool) };
        let mut run = Run::new(images, cells, draws);
        let (size, elements) = match images.size().map_or_else(|| run.first_size(), Ok) {
            Err(bad) => return Ok(Err(bad)),
            Ok(size) if images.size().is_some() => (size, &self.elements),
            Ok(size) => (size, &Elements::compile(&images.pixels(size), rest)?),
        };
        let values = run.values(&self.output.name, size, &elements.numbers, pool)?;
        Ok(values.and_then(|values| {
            let rows = cells.values.len();
            Packed { rows, offsets: Vec::new(), values, indices: None }.into_value(&elements.output)
        }))
    }
}
