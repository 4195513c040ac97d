//! Runs a list of image transforms on each row of a batch, straight into the batch's memory.

use super::canvas::{Canvas, Scratch, Source};
use super::geometry::{Geometries, Move};
use super::list::{ImagePipeline, Input};
use crate::decode::{ImageFile, Size, View};
use crate::error::{Error, Result};
use crate::progress;
use crate::random::{Draws, Stream};
use crate::schema::Layout;
use crate::transform::Row;
use crate::transform::arithmetic::Position;
use crate::transform::elements::{ElementPipeline, is_null};
use crate::transform::numbers::NumericOps;
use crate::value::{BadRow, Buffer, Cells, Pool, Tensor, for_each_prefetched};

/// About this many bytes of images are read or written between two looks for Ctrl-C.
const CHECK_BYTES: usize = 1 << 18;

/// Why a row was not written.
enum WriteError {
    Bad(String),
    OtherSize(Size),
}

impl From<String> for WriteError {
    fn from(problem: String) -> Self {
        Self::Bad(problem)
    }
}

/// What ties a batch's images to other stages and columns. Each list is empty or has every row.
#[derive(Default)]
pub(in crate::transform) struct Links<'a> {
    /// The size of each image, where the column's type does not give it.
    pub(in crate::transform) sizes: &'a [Size],
    /// What was done to the images that these follow.
    pub(in crate::transform) leader: &'a Geometries,
    /// Where to add what is done to these.
    pub(in crate::transform) geometries: &'a mut Geometries,
}

/// One of several columns that are made from the same pixels.
pub(in crate::transform) struct ViewWriter<'a> {
    pub(in crate::transform) writer: BatchWriter<'a>,
    pub(in crate::transform) size: Size,
    pub(in crate::transform) numbers: &'a NumericOps,
    /// Room for all the rows.
    pub(in crate::transform) values: Buffer<'static>,
}

/// Transforms the images of one batch.
pub(in crate::transform) struct BatchWriter<'a> {
    images: &'a ImagePipeline,
    cells: &'a Cells<'a>,
    draws: Draws<'a>,
    links: Links<'a>,
    scratch: Scratch,
    /// Where bad rows are listed, unless the first of them ends the batch.
    bad: Option<&'a mut Vec<BadRow>>,
    /// Which rows are on that list. It is empty while none is.
    is_bad: Vec<bool>,
    /// About how many bytes have been worked on since the last look for Ctrl-C.
    unchecked: usize,
}

impl<'a> BatchWriter<'a> {
    pub(in crate::transform) fn new(
        images: &'a ImagePipeline,
        cells: &'a Cells<'a>,
        draws: Draws<'a>,
        links: Links<'a>,
        bad: Option<&'a mut Vec<BadRow>>,
    ) -> Self {
        let mut is_bad = Vec::new();
        for row in bad.iter().flat_map(|bad| bad.iter()) {
            is_bad.resize(cells.values.len(), false);
            is_bad[row.slot] = true;
        }
        let mut scratch = Scratch::default();
        scratch.geometry.ignores_exif = matches!(images.input, Input::Files { exif: false });
        Self { images, cells, draws, links, scratch, bad, is_bad, unchecked: 0 }
    }

    fn skips(&self, slot: usize) -> bool {
        is_null(self.cells, slot)
            || self.is_bad.get(slot) == Some(&true)
            || self.links.leader.get(slot).is_some_and(Option::is_none)
    }

    /// The draws of the step at `index` among these.
    fn stream(&self, slot: usize, index: usize) -> Stream {
        self.draws.stream(slot, self.images.context.first + index)
    }

    /// Lists a bad row, or fails with it if there is no list.
    fn reject(&mut self, slot: usize, problem: String) -> Result<(), BadRow> {
        let row = BadRow { slot, problem };
        let Some(bad) = &mut self.bad else { return Err(row) };
        bad.push(row);
        self.is_bad.resize(self.cells.values.len(), false);
        self.is_bad[slot] = true;
        Ok(())
    }

    /// The size of a row's result. With `decode`, its pixels are checked too.
    fn size_of(&mut self, slot: usize, decode: bool) -> Result<Size, String> {
        let mut canvas = self.canvas(slot, None)?;
        let size = canvas.size().checked()?;
        if decode {
            canvas.planes()?;
        }
        Ok(size)
    }

    /// The size of the first good row's result, which all the others must share.
    pub(in crate::transform) fn first_size(&mut self) -> Result<Result<Size, BadRow>> {
        let rows = self.cells.values.len();
        for slot in 0..rows {
            if !self.skips(slot) {
                // A row that will be left out must not decide the size of later ones.
                let problem = match self.size_of(slot, self.bad.is_some() && slot + 1 < rows) {
                    Ok(size) => return Ok(Ok(size)),
                    Err(problem) => problem,
                };
                if let Err(bad) = self.reject(slot, problem) {
                    return Ok(Err(bad));
                }
                progress::check()?;
            }
        }
        Ok(Ok(Size { width: 1, height: 1 }))
    }

    /// The values of all rows, each of which has this size. A null row is zeros.
    pub(in crate::transform) fn values(
        &mut self,
        name: &str,
        size: Size,
        numbers: &NumericOps,
        pool: &Pool,
    ) -> Result<Result<Buffer<'static>, BadRow>> {
        let (cells, samples) = (&self.cells.values, size.area() * self.images.channels);
        let row_bytes = samples * numbers.output().size();
        let mut values = pool.take(cells.len().saturating_mul(row_bytes))?;
        // Each image is first rendered as bytes, into a small buffer that stays in the cache.
        let mut pixels = Buffer::zeroed(if numbers.is_identity() { 0 } else { samples })?;
        let (rows, pixels) = (values.to_mut(), pixels.to_mut());
        let mut outcome = Ok(Ok(()));
        for_each_prefetched(cells, samples, |slot, cell| {
            if !matches!(outcome, Ok(Ok(()))) {
                return;
            }
            let row = &mut rows[slot * row_bytes..][..row_bytes];
            if self.skips(slot) {
                return row.fill(0);
            }
            if let Err(why) = self.write(slot, None, size, numbers, pixels, row) {
                row.fill(0);
                outcome = self.failed(slot, why, name, size);
            }
            self.unchecked = self.unchecked.saturating_add(cell.len() + row_bytes);
            if self.unchecked >= CHECK_BYTES {
                self.unchecked = 0;
                progress::check().unwrap_or_else(|error| outcome = Err(error));
            }
        });
        Ok(outcome?.map(|()| values))
    }

    /// Each row's result by itself. `compile` gives the steps on numbers for a size.
    pub(in crate::transform) fn each(
        &mut self,
        compile: impl Fn(Size) -> Result<ElementPipeline>,
    ) -> Result<Result<Vec<Option<Row<'static>>>, BadRow>> {
        let mut rows = vec![None; self.cells.values.len()];
        let layout = self.images.layout.unwrap_or(Layout::Chw);
        for (slot, row) in rows.iter_mut().enumerate() {
            progress::check()?;
            if self.skips(slot) {
                continue;
            }
            let channels = self.images.channels;
            let rendered = self.canvas(slot, None).and_then(|mut canvas| {
                let size = canvas.size().checked()?;
                let mut pixels =
                    Buffer::zeroed(size.area() * channels).map_err(|it| it.to_string())?;
                canvas.write(pixels.to_mut(), layout).map(|()| (size, pixels))
            });
            let made = match rendered {
                Ok((size, pixels)) => {
                    let ElementPipeline { numbers, output, .. } = compile(size)?;
                    let (pixels, mut values) = match numbers.is_identity() {
                        true => (Buffer::Borrowed(&[]), pixels),
                        false => (pixels, Buffer::zeroed(output.item_bytes())?),
                    };
                    let finished = self.finish(slot, size, &numbers, &pixels, values.to_mut());
                    finished.map(|()| Tensor::new(output.dtype, output.shape, values))
                }
                Err(problem) => Err(problem),
            };
            match made.map_err(|problem| self.reject(slot, problem)) {
                Ok(array) => *row = Some(Row::Array(array)),
                Err(Ok(())) => {}
                Err(Err(bad)) => return Ok(Err(bad)),
            }
        }
        Ok(Ok(rows))
    }

    /// Makes each image once, and has every view write its own row from it.
    pub(in crate::transform) fn feed(
        &mut self,
        views: &mut [ViewWriter<'_>],
    ) -> Result<Result<(), BadRow>> {
        let samples = |view: &ViewWriter<'_>| view.size.area() * view.writer.images.channels;
        let mut pixels = Buffer::zeroed(views.iter().map(samples).max().unwrap_or(0))?;
        let row_range = |view: &ViewWriter<'_>, slot: usize| {
            let bytes = samples(view) * view.numbers.output().size();
            slot * bytes..(slot + 1) * bytes
        };
        for slot in 0..self.cells.values.len() {
            progress::check()?;
            let mut write_all = |trunk: &mut Self| -> Result<(), WriteError> {
                let mut canvas = trunk.canvas(slot, None)?;
                for view in views.iter_mut() {
                    if let Some(geometry) = view.writer.links.geometries.get_mut(slot) {
                        *geometry = Some(canvas.geometry().clone());
                    }
                }
                let image = Some(canvas.view()?);
                views.iter_mut().try_for_each(|view| {
                    let (range, pixels) =
                        (row_range(view, slot), &mut pixels.to_mut()[..samples(view)]);
                    let row = &mut view.values.to_mut()[range];
                    view.writer.write(slot, image, view.size, view.numbers, pixels, row)
                })
            };
            let problem = match (!self.skips(slot)).then(|| write_all(self)) {
                Some(Ok(())) => continue,
                Some(Err(WriteError::Bad(problem))) => Some(problem),
                Some(Err(WriteError::OtherSize(_))) => unreachable!("each view fixes its size"),
                None => None,
            };
            if let Some(Err(bad)) = problem.map(|problem| self.reject(slot, problem)) {
                return Ok(Err(bad));
            }
            for view in views.iter_mut() {
                let range = row_range(view, slot);
                view.values.to_mut()[range].fill(0);
            }
        }
        Ok(Ok(()))
    }

    #[cold]
    fn failed(
        &mut self,
        slot: usize,
        why: WriteError,
        name: &str,
        size: Size,
    ) -> Result<Result<(), BadRow>> {
        let other = match why {
            WriteError::Bad(problem) => return Ok(self.reject(slot, problem)),
            WriteError::OtherSize(other) => other,
        };
        if self.bad.is_some()
            && let Err(problem) = self.size_of(slot, true)
        {
            return Ok(self.reject(slot, problem));
        }
        // Not a `BadRow`: skipping it would silently drop every image of another size.
        Err(Error::usage(format!(
            "column {name:?} has an image {size} and one {other} in the same batch; give them \
             one size with a crop, such as Resize(256) and CenterCrop(224), or \
             RandomResizedCrop(224)"
        )))
    }

    /// A row's image after the steps on pixels. `given` stands in for its cell.
    fn canvas<'b>(
        &'b mut self,
        slot: usize,
        given: Option<View<'b>>,
    ) -> Result<Canvas<'b>, String> {
        let (images, cell) = (self.images, self.cells.values[slot]);
        let source = match (images.input, images.color) {
            (Input::Files { exif }, color) => {
                Source::File(ImageFile::open(cell, exif)?, color.unwrap_or_default())
            }
            (Input::Tensor { size, channels, layout }, color) => {
                let size = self.links.sizes.get(slot).map_or(Ok(size), |size| size.checked())?;
                let view = given.unwrap_or_else(|| View::new(cell, size, channels, layout));
                match color.filter(|color| color.channels() != channels) {
                    Some(color) => Source::File(ImageFile::from_view(view), color),
                    None => Source::Tensor(view),
                }
            }
        };
        let channels = match &source {
            Source::File(_, color) => color.channels(),
            Source::Tensor(view) => view.channels,
            Source::Rendered(_) => images.channels,
        };
        let mut canvas = Canvas::new(source, channels, &mut self.scratch);
        if let (Some((sampling, fill)), Some(Some(leader))) =
            (&images.follow, self.links.leader.get(slot))
        {
            leader.replay(&mut canvas, *sampling, fill)?;
        }
        for (index, step) in &images.steps {
            // A step may work on a far larger image than the file or the result.
            self.unchecked = self.unchecked.saturating_add(canvas.size().area());
            step.apply(&mut canvas, &mut self.draws.stream(slot, images.context.first + index))?;
        }
        Ok(canvas)
    }

    fn write(
        &mut self,
        slot: usize,
        given: Option<View<'_>>,
        size: Size,
        numbers: &NumericOps,
        pixels: &mut [u8],
        row: &mut [u8],
    ) -> Result<(), WriteError> {
        let layout = self.images.layout.unwrap_or(Layout::Chw);
        match &mut self.canvas(slot, given)? {
            canvas if canvas.size() != size => return Err(WriteError::OtherSize(canvas.size())),
            canvas => canvas.write(if numbers.is_identity() { row } else { pixels }, layout)?,
        }
        Ok(self.finish(slot, size, numbers, pixels, row)?)
    }

    /// Takes the latest canvas's `pixels` through the steps on numbers. If those change nothing,
    /// the pixels are in `row` already.
    fn finish(
        &mut self,
        slot: usize,
        size: Size,
        numbers: &NumericOps,
        pixels: &[u8],
        row: &mut [u8],
    ) -> Result<(), String> {
        let ImagePipeline { layout, channels, gain, deferred_flip, erasings, .. } = self.images;
        let layout = layout.unwrap_or(Layout::Chw);
        if !numbers.is_identity() {
            let gain = gain.map(|(index, gain)| gain.draw(&mut self.stream(slot, index)));
            let position = Position { gain, ..Position::default() };
            numbers.write(pixels, row, position).map_err(|error| error.to_string())?;
        }
        if deferred_flip.is_some_and(|(index, flip)| flip.happens(&mut self.stream(slot, index))) {
            let pixel = numbers.output().size() * if layout == Layout::Hwc { *channels } else { 1 };
            row.chunks_exact_mut(size.width * pixel).for_each(|line| mirror(line, pixel));
            self.scratch.geometry.moves.push(Move::Mirror);
        }
        for (index, erasing) in erasings {
            let form = (size, layout, numbers.output());
            erasing.apply_to(row, form, &mut self.stream(slot, *index))?;
        }
        match self.links.geometries.get_mut(slot) {
            Some(Some(earlier)) => earlier.extend(&self.scratch.geometry)?,
            Some(first) => *first = Some(self.scratch.geometry.clone()),
            None => {}
        }
        Ok(())
    }
}

/// Reverses a line of pixels that are `pixel` bytes each.
fn mirror(line: &mut [u8], pixel: usize) {
    if pixel == size_of::<f32>() {
        return line.as_chunks_mut::<4>().0.reverse();
    }
    line.reverse();
    line.chunks_exact_mut(pixel).for_each(<[u8]>::reverse);
}
