//! A column's list of transforms, compiled once and run on each batch.

use super::elements::ElementPipeline;
use super::image::{BatchWriter, ImagePipeline};
use super::sequence::SequencePipeline;
use super::{Compose, Transform};
use crate::decode::Size;
use crate::error::Result;
use crate::random::Draws;
use crate::schema::Column;
use crate::value::{BadRow, Cells, Packed, Pool, Value};

/// What turns one column's cells into its value in a batch.
pub(crate) struct Pipeline {
    steps: Steps,
    output: Column,
}

enum Steps {
    /// No transform treats the column as images.
    Elements(Box<ElementPipeline>),
    /// Steps on pixels, and then steps on numbers.
    Images(Box<ImagePipeline>, ImageSize),
    /// Steps on numbers, and padding.
    Sequence(Box<SequencePipeline>),
}

/// The size of the images after the steps on pixels, with the steps on numbers that follow.
enum ImageSize {
    /// The list fixes the size, so the steps on numbers are compiled once.
    Fixed(Size, Box<ElementPipeline>),
    /// Each batch has the size of its first image, so the steps on numbers are compiled for each.
    FromRows(Vec<Transform>),
}

impl Pipeline {
    pub(crate) fn compile(column: &Column, transforms: &[Transform]) -> Result<Self> {
        let transforms = &Compose::flatten(transforms)[..];
        for (at, transform) in transforms.iter().enumerate() {
            if let Transform::PadSequence(options) = transform {
                return SequencePipeline::compile(column, transforms, at, options)
                    .map(Self::padded);
            }
        }
        let needs_images =
            |transform: &&Transform| column.image || transform.role(0).needs_images();
        let Some(first) = transforms.iter().find(needs_images) else {
            let elements = ElementPipeline::compile(column, transforms)?;
            let output = elements.output.clone();
            return Ok(Self { steps: Steps::Elements(Box::new(elements)), output });
        };
        let mut images =
            ImagePipeline::new(column).map_err(|problem| first.cannot_apply(column, &problem))?;
        let mut rest = Vec::new();
        for (index, transform) in transforms.iter().enumerate() {
            let role = transform.role(images.channels());
            rest.extend(role.is_numeric().then(|| transform.clone()));
            images.add(index, role).map_err(|problem| transform.cannot_apply(column, &problem))?;
        }
        let pixels = images.pixels(images.size());
        let (output, size) = match images.size() {
            Some(size) => {
                let elements = ElementPipeline::compile(&pixels, &rest)?;
                (elements.output.clone(), ImageSize::Fixed(size, Box::new(elements)))
            }
            None => {
                (ElementPipeline::output_for_any_size(&pixels, &rest)?, ImageSize::FromRows(rest))
            }
        };
        for (index, erasing) in &images.erasings {
            let checked = erasing.check(images.channels(), output.dtype);
            checked.map_err(|problem| transforms[*index].cannot_apply(column, &problem))?;
        }
        Ok(Self { steps: Steps::Images(Box::new(images), size), output })
    }

    fn padded(sequence: SequencePipeline) -> Self {
        Self { output: sequence.output(), steps: Steps::Sequence(Box::new(sequence)) }
    }

    /// What makes a further column from the same cells: the mask of the padding, if it has one.
    pub(crate) fn mask(&self) -> Result<Option<Self>> {
        let Steps::Sequence(sequence) = &self.steps else { return Ok(None) };
        Ok(sequence.mask()?.map(Self::padded))
    }

    /// Whether a row's value depends on the other rows of its batch. It then draws nothing.
    pub(crate) fn pads(&self) -> bool {
        matches!(self.steps, Steps::Sequence(_))
    }

    /// The column that batches have. An axis whose length depends on the rows is given as 0.
    pub(crate) fn output(&self) -> &Column {
        &self.output
    }

    /// Whether the input's field names, and its class names, still describe the output.
    pub(crate) fn keeps_names(&self) -> [bool; 2] {
        match &self.steps {
            Steps::Elements(elements) => [!elements.is_one_hot(), true],
            Steps::Images(..) => [false; 2],
            Steps::Sequence(sequence) => [false, sequence.gives_items()],
        }
    }

    /// Builds the batch's value. The inner error names a row that cannot be transformed.
    ///
    /// With a list for them, bad rows are added to that instead, and their values mean nothing.
    /// An image that is already on the list is not decoded.
    pub(crate) fn run(
        &self,
        cells: &Cells<'_>,
        draws: Draws<'_>,
        pool: &Pool,
        bad: Option<&mut Vec<BadRow>>,
    ) -> Result<Result<Value, BadRow>> {
        let (images, size, bad) = match (&self.steps, bad) {
            (Steps::Elements(elements), None) => return elements.run(cells, pool),
            (Steps::Elements(elements), Some(bad)) => return elements.run_good(cells, pool, bad),
            (Steps::Sequence(sequence), bad) => return sequence.run(cells, pool, bad),
            (Steps::Images(images, size), bad) => (images, size, bad),
        };
        let mut writer = BatchWriter::new(images, cells, draws, bad);
        let (size, elements) = match size {
            ImageSize::Fixed(size, elements) => (*size, &**elements),
            ImageSize::FromRows(rest) => match writer.first_size()? {
                Ok(size) => (size, &ElementPipeline::compile(&images.pixels(Some(size)), rest)?),
                Err(bad) => return Ok(Err(bad)),
            },
        };
        let values = writer.values(&self.output.name, size, &elements.numbers, pool)?;
        Ok(values.and_then(|values| {
            let rows = cells.values.len();
            Packed { rows, offsets: Vec::new(), values, indices: None }.into_value(&elements.output)
        }))
    }
}
