//! Runs a list of image transforms on each row of a batch, straight into the batch's memory.

use super::canvas::{Canvas, Scratch, Source};
use super::list::{ImagePipeline, Input};
use crate::decode::{ImageFile, Size, View};
use crate::error::{Error, Result};
use crate::progress;
use crate::random::Draws;
use crate::schema::Layout;
use crate::transform::arithmetic::Position;
use crate::transform::elements::is_null;
use crate::transform::numbers::NumericOps;
use crate::value::{BadRow, Buffer, Cells, Pool, for_each_prefetched};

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

/// Transforms the images of one batch.
pub(in crate::transform) struct BatchWriter<'a> {
    images: &'a ImagePipeline,
    cells: &'a Cells<'a>,
    draws: Draws<'a>,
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
        bad: Option<&'a mut Vec<BadRow>>,
    ) -> Self {
        let mut is_bad = Vec::new();
        for row in bad.iter().flat_map(|bad| bad.iter()) {
            is_bad.resize(cells.values.len(), false);
            is_bad[row.slot] = true;
        }
        Self { images, cells, draws, scratch: Scratch::default(), bad, is_bad, unchecked: 0 }
    }

    fn skips(&self, slot: usize) -> bool {
        is_null(self.cells, slot) || self.is_bad.get(slot) == Some(&true)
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
        let mut canvas = self.canvas(slot)?;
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
            if let Err(why) = self.write(slot, size, numbers, pixels, row) {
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

    fn canvas(&mut self, slot: usize) -> Result<Canvas<'_>, String> {
        let (images, cell) = (self.images, self.cells.values[slot]);
        let source = match (images.input, images.color) {
            (Input::Files { exif }, color) => {
                Source::File(ImageFile::open(cell, exif)?, color.unwrap_or_default())
            }
            (Input::Tensor { size, channels, layout }, color) => {
                let view = View::new(cell, size, channels, layout);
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
        for (index, step) in &images.steps {
            // A step may work on a far larger image than the file or the result.
            self.unchecked = self.unchecked.saturating_add(canvas.size().area());
            step.apply(&mut canvas, &mut self.draws.stream(slot, *index))?;
        }
        Ok(canvas)
    }

    fn write(
        &mut self,
        slot: usize,
        size: Size,
        numbers: &NumericOps,
        pixels: &mut [u8],
        row: &mut [u8],
    ) -> Result<(), WriteError> {
        let (ImagePipeline { layout, channels, gain, deferred_flip, erasings, .. }, draws) =
            (self.images, self.draws);
        let layout = layout.unwrap_or(Layout::Chw);
        let mut canvas = self.canvas(slot)?;
        if canvas.size() != size {
            return Err(WriteError::OtherSize(canvas.size()));
        }
        if numbers.is_identity() {
            canvas.write(row, layout)?;
        } else {
            canvas.write(pixels, layout)?;
            let gain = gain.map(|(index, gain)| gain.draw(&mut draws.stream(slot, index)));
            let position = Position { gain, ..Position::default() };
            numbers.write(pixels, row, position).map_err(|error| error.to_string())?;
        }
        if deferred_flip.is_some_and(|(index, flip)| flip.happens(&mut draws.stream(slot, index))) {
            let pixel = numbers.output().size() * if layout == Layout::Hwc { *channels } else { 1 };
            row.chunks_exact_mut(size.width * pixel).for_each(|line| mirror(line, pixel));
        }
        for (index, erasing) in erasings {
            let form = (size, layout, numbers.output());
            erasing.apply_to(row, form, &mut draws.stream(slot, *index))?;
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
