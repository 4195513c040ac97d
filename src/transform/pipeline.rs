//! A column's list of transforms, compiled once and run on each batch.

use super::Transform;
use super::elements::ElementPipeline;
use super::image::{BatchWriter, ImagePipeline};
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
    images: Option<(ImagePipeline, Vec<Transform>)>,
    elements: ElementPipeline,
    output: Column,
}

impl Pipeline {
    pub(crate) fn compile(column: &Column, transforms: &[Transform]) -> Result<Self> {
        let needs_images =
            |transform: &&Transform| column.image || transform.role(0).needs_images();
        let Some(first) = transforms.iter().find(needs_images) else {
            let elements = ElementPipeline::compile(column, transforms)?;
            return Ok(Self { images: None, output: elements.output.clone(), elements });
        };
        let mut images =
            ImagePipeline::new(column).map_err(|problem| first.cannot_apply(column, &problem))?;
        let mut rest = Vec::new();
        for (index, transform) in transforms.iter().enumerate() {
            let role = transform.role(images.channels());
            rest.extend(role.is_numeric().then(|| transform.clone()));
            images.add(index, role).map_err(|problem| transform.cannot_apply(column, &problem))?;
        }
        let size = images.size().unwrap_or(Size { width: OPEN, height: OPEN });
        let elements = ElementPipeline::compile(&images.pixels(size), &rest)?;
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
        let mut run = BatchWriter::new(images, cells, draws);
        let (size, elements) = match images.size().map_or_else(|| run.first_size(), Ok) {
            Err(bad) => return Ok(Err(bad)),
            Ok(size) if images.size().is_some() => (size, &self.elements),
            Ok(size) => (size, &ElementPipeline::compile(&images.pixels(size), rest)?),
        };
        let values = run.values(&self.output.name, size, &elements.numbers, pool)?;
        Ok(values.and_then(|values| {
            let rows = cells.values.len();
            Packed { rows, offsets: Vec::new(), values, indices: None }.into_value(&elements.output)
        }))
    }
}
