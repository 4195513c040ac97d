//! A list of transforms that pads, compiled so that each item goes from the map into the batch once.

use super::super::arithmetic::Position;
use super::super::elements::{ElementPipeline, is_null};
use super::{Overflow, PadSequence, Side};
use crate::error::{Error, Result};
use crate::schema::{Column, DType, Kind};
use crate::transform::Transform;
use crate::value::{
    BadRow, Buffer, Cells, Packed, Pool, Rounding, Value, convert_all, for_each_prefetched, spans,
};

/// Padding is copied in runs of about this size, which stay in the first-level cache.
const RUN_BYTES: usize = 2048;

/// What turns one column's cells into a padded tensor, or into its mask.
pub(in crate::transform) struct SequencePipeline {
    options: PadSequence,
    /// The size of an item as it is stored.
    stored_bytes: usize,
    content: Content,
    padding: Repeated,
    /// The type and shape of an item in a batch.
    item: Column,
    flattens: bool,
}

/// What stands where a row has its items.
enum Content {
    /// The items, after the list's other steps.
    Items(Box<ElementPipeline>),
    /// A mask's ones.
    Ones(Repeated),
}

/// One item over and over.
enum Repeated {
    Byte(u8),
    Run(Vec<u8>),
}

impl Repeated {
    fn new(item: &[u8]) -> Self {
        match item.iter().all(|&byte| byte == item[0]) {
            true => Self::Byte(item[0]),
            false => Self::Run(item.repeat(RUN_BYTES.div_ceil(item.len()))),
        }
    }

    fn write(&self, to: &mut [u8]) {
        match self {
            Self::Byte(byte) => to.fill(*byte),
            Self::Run(run) => {
                to.chunks_mut(run.len()).for_each(|to| to.copy_from_slice(&run[..to.len()]));
            }
        }
    }
}

impl SequencePipeline {
    /// Compiles a list in which `options` stands at the place `at`.
    pub(in crate::transform) fn compile(
        column: &Column,
        transforms: &[Transform],
        at: usize,
        options: &PadSequence,
    ) -> Result<Self> {
        let refuse = |problem: &str| transforms[at].cannot_apply(column, problem);
        options.check().map_err(|problem| refuse(&problem))?;
        let item_shape = match (column.kind, &column.shape[..]) {
            (Kind::Ragged, shape) => shape,
            _ if column.image || column.layout.is_some() => {
                return Err(refuse("it holds images, which Pad pads"));
            }
            (Kind::Tensor, [_, shape @ ..]) => shape,
            _ => return Err(refuse(&format!("it is {column}, not a list of numbers"))),
        };
        let stored = Column { kind: Kind::Ragged, shape: item_shape.into(), ..column.clone() };
        let (earlier, mut later) = (&transforms[..at], transforms[at + 1..].to_vec());
        if later.iter().any(|step| matches!(step, Transform::PadSequence(_))) {
            return Err(refuse("a list may have only one"));
        }
        // These draw or lay out pixels, which only the pipeline of images does.
        if let Some(step) = transforms.iter().find(|step| step.role(0).needs_images()) {
            return Err(step.cannot_apply(column, "it works on images"));
        }
        let flattens = later.contains(&Transform::Flatten);
        later.retain(|step| *step != Transform::Flatten);

        let elements = ElementPipeline::compile(&stored, &[earlier, &later].concat())?;
        let item = elements.output.clone();
        let before = ElementPipeline::compile(&stored, earlier)?.output;
        let fill = fill_item(options.fill, before, &later, item.dtype)?
            .map_err(|problem| refuse(&problem))?;
        let pipeline = Self {
            options: options.clone(),
            stored_bytes: stored.item_bytes(),
            content: Content::Items(Box::new(elements)),
            padding: Repeated::new(&fill),
            item,
            flattens,
        };
        let shortest = pipeline.column(options.padded_length(1));
        Column::check_all(std::slice::from_ref(&shortest)).map_err(Error::usage)?;
        Ok(pipeline)
    }

    /// What makes the mask from the same cells, if one is asked for.
    pub(in crate::transform) fn mask(&self) -> Result<Option<Self>> {
        let PadSequence { mask: Some(name), mask_dtype, .. } = &self.options else {
            return Ok(None);
        };
        let one = convert_all(DType::U8, &[1], *mask_dtype, Rounding::Any)?;
        Ok(Some(Self {
            // The items' own pipeline reports the rows that are too long.
            options: self.options.clone().too_long(Overflow::Truncate),
            stored_bytes: self.stored_bytes,
            content: Content::Ones(Repeated::new(&one.map_err(Error::usage)?)),
            padding: Repeated::Byte(0),
            item: Column::tensor(name, *mask_dtype, &[]),
            flattens: false,
        }))
    }

    /// The column that batches have. Its length is given as 0 unless it is fixed.
    pub(in crate::transform) fn output(&self) -> Column {
        self.column(self.options.length.unwrap_or(0))
    }

    /// Whether it gives the column's items, and not a mask.
    pub(in crate::transform) fn gives_items(&self) -> bool {
        matches!(self.content, Content::Items(_))
    }

    fn column(&self, length: usize) -> Column {
        let shape = match self.flattens {
            true => vec![length.saturating_mul(self.item.item_elements())],
            false => [&[length], &self.item.shape[..]].concat(),
        };
        Column { kind: Kind::Tensor, shape, ..self.item.clone() }
    }

    /// Builds the batch's value, as [`Pipeline::run`](crate::transform::pipeline::Pipeline::run) does.
    pub(in crate::transform) fn run(
        &self,
        cells: &Cells<'_>,
        pool: &Pool,
        listed: Option<&mut Vec<BadRow>>,
    ) -> Result<Result<Value, BadRow>> {
        let mut bad = Vec::new();
        let rows = self.kept(cells, &mut bad);
        let value = match &self.content {
            Content::Ones(ones) => self.pad(&rows, self.stored_bytes, pool, |_, _, to| {
                ones.write(to);
            })?,
            // OneHot is no step on single elements, so its rows are made first, and then padded.
            Content::Items(elements) if elements.is_one_hot() => {
                let rows = Cells { values: rows, ..Cells::default() };
                match elements.run_good(&rows, pool, &mut bad)? {
                    Ok(hot) => {
                        let copy = |_, row: &[u8], to: &mut [u8]| to.copy_from_slice(row);
                        self.pad(&hot.cells().values, self.item.item_bytes(), pool, copy)?
                    }
                    Err(bad) => Err(bad),
                }
            }
            Content::Items(elements) => {
                self.pad(&rows, self.stored_bytes, pool, |slot, row, to| {
                    if let Err(error) = elements.numbers.write(row, to, Position::default()) {
                        bad.push(BadRow { slot, problem: error.to_string() });
                        to.fill(0);
                    }
                })?
            }
        };
        Ok(match listed {
            Some(listed) => {
                listed.append(&mut bad);
                value
            }
            None => bad.into_iter().min_by_key(|row| row.slot).map_or(value, Err),
        })
    }

    /// The items that each row keeps. A null row, or one that is added to `bad`, keeps none.
    fn kept<'a>(&self, cells: &Cells<'a>, bad: &mut Vec<BadRow>) -> Vec<&'a [u8]> {
        let PadSequence { too_long, truncation_side, .. } = self.options;
        let limit = self.options.limit().unwrap_or(usize::MAX);
        let most = limit.saturating_mul(self.stored_bytes);
        let keep = |(slot, &row): (usize, &&'a [u8])| match (too_long, truncation_side) {
            _ if is_null(cells, slot) => &row[..0],
            _ if row.len() <= most => row,
            (Overflow::Truncate, Side::Right) => &row[..most],
            (Overflow::Truncate, Side::Left) => &row[row.len() - most..],
            (Overflow::Fail, _) => {
                let problem = self.options.too_long_problem(row.len() / self.stored_bytes, limit);
                bad.push(BadRow { slot, problem });
                &row[..0]
            }
        };
        cells.values.iter().enumerate().map(keep).collect()
    }

    /// Lays out rows whose items have `item_bytes`. `write` is given each one's slot, its bytes and
    /// the place for its items in the batch.
    fn pad(
        &self,
        rows: &[&[u8]],
        item_bytes: usize,
        pool: &Pool,
        mut write: impl FnMut(usize, &[u8], &mut [u8]),
    ) -> Result<Result<Value, BadRow>> {
        let longest = rows.iter().map(|row| row.len()).max().unwrap_or(0);
        let length = self.options.padded_length(longest / item_bytes);
        let size = self.item.item_bytes();
        let row_bytes = length.saturating_mul(size);
        let mut values = pool.take(rows.len().saturating_mul(row_bytes))?;
        let target = values.to_mut();
        for span in spans(rows.len(), row_bytes) {
            let span = span?;
            let mut visit = |at: usize, row: &[u8]| {
                let slot = span.start + at;
                let (to, used) =
                    (&mut target[slot * row_bytes..][..row_bytes], row.len() / item_bytes * size);
                let (items, padding) = match self.options.side {
                    Side::Right => to.split_at_mut(used),
                    Side::Left => {
                        let (padding, items) = to.split_at_mut(row_bytes - used);
                        (items, padding)
                    }
                };
                write(slot, row, items);
                self.padding.write(padding);
            };
            let rows = &rows[span.clone()];
            match self.gives_items() {
                true => for_each_prefetched(rows, longest, visit),
                false => rows.iter().enumerate().for_each(|(at, row)| visit(at, row)),
            }
        }
        let packed = Packed { rows: rows.len(), offsets: Vec::new(), values, indices: None };
        Ok(packed.into_value(&self.column(length)))
    }
}

/// One item of `fill` in the column `items`, taken through the `later` steps, which give `dtype`.
/// The inner error says what is wrong with the fill.
fn fill_item(
    fill: f64,
    mut items: Column,
    later: &[Transform],
    dtype: DType,
) -> Result<Result<Buffer<'static>, String>> {
    let fill = bytemuck::bytes_of(&fill);
    let element = match convert_all(DType::F64, fill, items.dtype, Rounding::FloatsOnly)? {
        Ok(element) => element,
        // A later step may still give a type that holds it.
        Err(_) => {
            items.dtype = DType::F64;
            Buffer::copy_of(fill)
        }
    };
    let mut item = Buffer::zeroed(items.item_bytes())?;
    item.to_mut().chunks_exact_mut(element.len()).for_each(|to| to.copy_from_slice(&element));
    let steps = ElementPipeline::compile(&items, later)?;
    let cells = Cells { values: vec![&item], ..Cells::default() };
    let unfit =
        |problem| format!("the fill {problem}; give another, or Cast to a type that holds it");
    Ok(match steps.run(&cells, &Pool::default())? {
        Ok(row) => {
            let (from, row) = (steps.output.dtype, row.cells().values[0]);
            convert_all(from, row, dtype, Rounding::FloatsOnly)?
                .map_err(|error| unfit(error.to_string()))
        }
        Err(bad) if steps.is_one_hot() => {
            Err(format!("{}; put OneHot first, and fill with 0", bad.problem))
        }
        Err(bad) => Err(unfit(bad.problem)),
    })
}
