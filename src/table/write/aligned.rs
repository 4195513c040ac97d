//! Writing an aligned shard: an uncompressed Arrow IPC file.

use std::io;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::writer::FileWriter;
use arrow_schema::ArrowError;

use super::encoder::Encoder;
use super::hashed::HashedFile;
use super::nested;
use crate::format::Tree;
use crate::format::sidecar::{Chunk, Extents, Part};
use crate::schema::{Column, Kind};

/// An IPC message begins with a marker and the length of its metadata.
const PREFIX: usize = 8;

pub(super) struct Aligned {
    writer: FileWriter<HashedFile>,
    columns: Vec<Column>,
    chunks: Vec<Chunk>,
}

/// The system's own error, if that is what a writer met.
pub(crate) fn io_error(error: ArrowError) -> io::Error {
    match error {
        ArrowError::IoError(_, error) => error,
        other => io::Error::other(other),
    }
}

impl Aligned {
    pub(super) fn new(file: HashedFile, columns: &[Column]) -> io::Result<Self> {
        let writer = FileWriter::try_new(file, &Column::arrow_schema(columns)).map_err(io_error)?;
        Ok(Self { writer, columns: columns.to_vec(), chunks: Vec::new() })
    }

    /// Reads where Arrow put the buffers of the record batch whose message begins at `start`.
    fn chunk_at(&self, start: u64, written: &RecordBatch) -> io::Result<Chunk> {
        let file = self.writer.get_ref();
        let len = u32::from_le_bytes(file.read(start, PREFIX)?.as_chunks().0[1]) as usize;
        let metadata = file.read(start + PREFIX as u64, len)?;
        let batch = arrow_ipc::root_as_message(&metadata)
            .ok()
            .and_then(|message| message.header_as_record_batch());
        batch
            .and_then(|batch| extents(&self.columns, written, batch, start as usize + PREFIX + len))
            .ok_or_else(|| io::Error::other("Arrow wrote a record batch of an unexpected layout"))
    }
}

fn extents(
    columns: &[Column],
    written: &RecordBatch,
    batch: arrow_ipc::RecordBatch<'_>,
    body: usize,
) -> Option<Chunk> {
    let (mut nodes, mut buffers) = (batch.nodes()?.iter(), batch.buffers()?.iter());
    let mut column_extents = |(column, array): (&Column, &ArrayRef)| {
        if let Some(tree) = column.nested.as_deref().map(Tree::new) {
            nodes.nth(tree.nodes.len() - 1)?;
            let starts = buffers.by_ref().map(|buffer| body + buffer.offset() as usize);
            return nested_extents(&tree, array, starts);
        }
        // Arrow lists a column's arrays depth first, each with its validity and then these parts.
        let fixed_list: &[&[Part]] = if column.shape.is_empty() { &[] } else { &[&[]] };
        let arrays = match column.kind {
            Kind::Tensor => [fixed_list, &[&[Part::Values]]].concat(),
            Kind::Ragged => [&[&[Part::Offsets][..]], fixed_list, &[&[Part::Values]]].concat(),
            Kind::Sparse => vec![&[Part::Offsets][..], &[], &[Part::Indices], &[Part::Values]],
            _ => vec![&[Part::Offsets, Part::Values][..]],
        };
        let mut extents = Extents::default();
        for (depth, parts) in arrays.into_iter().enumerate() {
            let has_nulls = nodes.next()?.null_count() > 0;
            for &part in [Part::Validity].iter().chain(parts) {
                let buffer = buffers.next()?;
                let start = body + buffer.offset() as usize;
                let len = match part {
                    Part::Validity if depth == 0 && has_nulls => {
                        (batch.length() as usize).div_ceil(8)
                    }
                    Part::Validity => continue,
                    _ => buffer.length() as usize,
                };
                extents.parts[part as usize] = if len == 0 { 0..0 } else { start..start + len };
            }
        }
        extents.items = (extents.parts[Part::Values as usize].len() / column.item_bytes()) as u64;
        Some(extents)
    };
    let columns =
        columns.iter().zip(written.columns()).map(&mut column_extents).collect::<Option<_>>()?;
    Some(Chunk { rows: batch.length() as u64, columns })
}

/// A nested column's values reach from its first buffer to the end of its last. It takes from
/// `starts` the place of each buffer that Arrow lists for it.
fn nested_extents(
    tree: &Tree,
    array: &ArrayRef,
    starts: impl Iterator<Item = usize>,
) -> Option<Extents> {
    let mut starts = starts.peekable();
    let first = *starts.peek()?;
    let mut extents = nested::extents(tree, array, |node, _| {
        let has_buffers = !node.is_all_null();
        let listed = [has_buffers, node.offset_bytes() > 0, has_buffers && node.is_leaf()];
        let [validity, offsets, values] =
            listed.map(|is_listed| if is_listed { starts.next() } else { Some(first) });
        Some([validity?, offsets?, values?].map(|start| start - first))
    })?;
    let in_file = |len: usize| if len == 0 { 0..0 } else { first..first + len };
    let end = extents.arrays.iter().flat_map(|it| it.buffers()).map(|buffer| buffer.end).max()?;
    extents.parts[Part::Validity as usize] = in_file(extents.arrays[0].validity.len());
    extents.parts[Part::Values as usize] = in_file(end);
    Some(extents)
}

impl Encoder for Aligned {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let start = self.writer.get_ref().len();
        self.writer.write(batch).map_err(io_error)?;
        self.chunks.push(self.chunk_at(start, batch)?);
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<(HashedFile, Vec<Chunk>)> {
        Ok((self.writer.into_inner().map_err(io_error)?, self.chunks))
    }
}
