//! A list of built-in transforms, compiled once and run on each batch.

use super::Transform;
use super::elements::ElementPipeline;
use super::image::{BatchWriter, ImagePipeline, Links, ViewWriter};
use super::rows::Rows;
use super::sequence::SequencePipeline;
use crate::decode::Size;
use crate::error::{Error, Result};
use crate::random::Draws;
use crate::schema::{Column, DType, Kind};
use crate::value::{BadRow, Cells, Packed, Pool, Value};

/// Where some steps stand in their column's list, and among the other columns.
#[derive(Clone, Copy)]
pub(super) struct Context {
    /// The place of the first of them, which keys the draws.
    pub(super) first: usize,
    /// Whether the rows are treated as images even if no step asks for that.
    pub(super) as_images: bool,
    /// The size of the images that the column follows, if that is fixed.
    pub(super) leader: Option<Size>,
}

/// One of the columns that [`Pipeline::feed`] makes.
pub(super) struct ViewOutput<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) draws: Draws<'a>,
    pub(super) links: Links<'a>,
    pub(super) pool: &'a Pool,
}

/// What turns one column's cells into its value in a batch.
pub(super) struct Pipeline {
    steps: Steps,
    output: Column,
}

enum Steps {
    /// No transform treats the column as images.
    Elements(Box<ElementPipeline>),
    /// Steps on pixels, and then steps on numbers. Those are compiled once if the list fixes the
    /// images' size, and otherwise for each batch, which has the size of its first image.
    Images(Box<ImagePipeline>, Vec<Transform>, Option<(Size, Box<ElementPipeline>)>),
    /// Steps on numbers, and padding.
    Sequence(Box<SequencePipeline>),
}

impl Pipeline {
    pub(super) fn compile(
        column: &Column,
        transforms: &[Transform],
        context: Context,
    ) -> Result<Self> {
        for (at, transform) in transforms.iter().enumerate() {
            if let Transform::PadSequence(options) = transform {
                return SequencePipeline::compile(column, transforms, at, options)
                    .map(Self::padded);
            }
        }
        let needs_images =
            |transform: &&Transform| column.image || transform.role(0).needs_images();
        let first = transforms.iter().find(needs_images);
        if first.is_none() && !context.as_images {
            let elements = ElementPipeline::compile(column, transforms)?;
            let output = elements.output.clone();
            return Ok(Self { steps: Steps::Elements(Box::new(elements)), output });
        }
        let mut images = ImagePipeline::new(column, context).map_err(|problem| match first {
            Some(first) => first.cannot_apply(column, &problem),
            None => Error::usage(format!("{:?} cannot be followed: {problem}", column.name)),
        })?;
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
                (elements.output.clone(), Some((size, Box::new(elements))))
            }
            None => (ElementPipeline::output_for_any_size(&pixels, &rest)?, None),
        };
        for (index, erasing) in &images.erasings {
            let checked = erasing.check(images.channels(), output.dtype);
            checked.map_err(|problem| transforms[*index].cannot_apply(column, &problem))?;
        }
        Ok(Self { steps: Steps::Images(Box::new(images), rest, size), output })
    }

    fn padded(sequence: SequencePipeline) -> Self {
        Self { output: sequence.output(), steps: Steps::Sequence(Box::new(sequence)) }
    }

    /// What makes a further column from the same cells: the mask of the padding, if it has one.
    pub(super) fn mask(&self) -> Result<Option<Self>> {
        let Steps::Sequence(sequence) = &self.steps else { return Ok(None) };
        Ok(sequence.mask()?.map(Self::padded))
    }

    /// The column that batches have. An axis whose length depends on the rows is given as 0.
    pub(super) fn output(&self) -> &Column {
        &self.output
    }

    /// Whether the input's field names, and its class names, still describe the output.
    pub(super) fn keeps_names(&self) -> [bool; 2] {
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
    pub(super) fn run(
        &self,
        cells: &Cells<'_>,
        draws: Draws<'_>,
        links: Links<'_>,
        pool: &Pool,
        bad: Option<&mut Vec<BadRow>>,
    ) -> Result<Result<Value, BadRow>> {
        let (images, rest, size, bad) = match (&self.steps, bad) {
            (Steps::Elements(elements), None) => return elements.run(cells, pool),
            (Steps::Elements(elements), Some(bad)) => return elements.run_good(cells, pool, bad),
            (Steps::Sequence(sequence), bad) => return sequence.run(cells, pool, bad),
            (Steps::Images(images, rest, size), bad) => (images, rest, size, bad),
        };
        let mut writer = BatchWriter::new(images, cells, draws, links, bad);
        let (size, elements) = match size {
            Some((size, elements)) => (*size, &**elements),
            None => match writer.first_size()? {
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

    /// Like [`Self::run`], but gives each row by itself, so that images may differ in size.
    pub(super) fn rows(
        &self,
        cells: &Cells<'_>,
        draws: Draws<'_>,
        links: Links<'_>,
        bad: Option<&mut Vec<BadRow>>,
    ) -> Result<Result<Rows<'static>, BadRow>> {
        let Steps::Images(images, rest, _) = &self.steps else {
            return Ok(self.run(cells, draws, links, &Pool::default(), bad)?.and_then(|value| {
                let mut made = Cells { nulls: cells.nulls.clone(), ..value.cells() };
                // Padded rows may all be empty.
                made.values.resize(value.len(), &[]);
                Rows::of(&described(&self.output, &value), &made).map(Rows::into_owned)
            }));
        };
        let compile = |size| ElementPipeline::compile(&images.pixels(Some(size)), rest);
        let rows = BatchWriter::new(images, cells, draws, links, bad).each(compile)?;
        Ok(rows.map(|rows| Rows { rows, layout: self.output.layout, is_ragged: false }))
    }

    /// The size of all its images, if it fixes that.
    pub(super) fn image_size(&self) -> Option<Size> {
        let Steps::Images(.., Some((size, _))) = self.steps else { return None };
        Some(size)
    }

    /// Whether [`Self::feed`] can make these views, which were compiled for its output.
    pub(super) fn can_feed(&self, views: &[&Self]) -> bool {
        matches!(&self.steps, Steps::Images(images, ..) if images.gives_pixels())
            && views.iter().all(|view| view.image_size().is_some())
    }

    /// Builds the values of several views of its results, without keeping those.
    pub(super) fn feed(
        &self,
        cells: &Cells<'_>,
        draws: Draws<'_>,
        views: Vec<ViewOutput<'_>>,
        bad: Option<&mut Vec<BadRow>>,
    ) -> Result<Result<Vec<Value>, BadRow>> {
        let Steps::Images(images, ..) = &self.steps else { unreachable!("it can feed") };
        let (rows, mut writers, mut columns) = (cells.values.len(), Vec::new(), Vec::new());
        for ViewOutput { pipeline, draws, links, pool } in views {
            let Steps::Images(images, _, Some((size, elements))) = &pipeline.steps else {
                unreachable!("it can be fed")
            };
            let writer = BatchWriter::new(images, cells, draws, links, None);
            let values = pool.take(rows.saturating_mul(elements.output.item_bytes()))?;
            writers.push(ViewWriter { writer, size: *size, numbers: &elements.numbers, values });
            columns.push(&elements.output);
        }
        let fed =
            BatchWriter::new(images, cells, draws, Links::default(), bad).feed(&mut writers)?;
        let value = |(ViewWriter { values, .. }, column)| {
            Packed { rows, offsets: Vec::new(), values, indices: None }.into_value(column)
        };
        Ok(fed.and_then(|()| writers.into_iter().zip(columns).map(value).collect()))
    }
}

/// `column` with the kind, type and shape that a value shows.
pub(crate) fn described(column: &Column, value: &Value) -> Column {
    let (kind, dtype, shape) = match value {
        Value::Tensor(rows) => (Kind::Tensor, rows.dtype(), &rows.shape()[1..]),
        Value::Ragged(rows) => (Kind::Ragged, rows.values.dtype(), &rows.values.shape()[1..]),
        Value::Text(_) => (Kind::Text, DType::U8, &[][..]),
        Value::Bytes(_) => (Kind::Bytes, DType::U8, &[][..]),
        Value::Sparse(_) | Value::Nested(_) => return column.clone(),
    };
    Column { kind, dtype, shape: shape.into(), ..column.clone() }
}
