//! The `.idx` file that says where the documents of a `.bin` file of tokens begin.
//!
//! After its header come each sequence's length (`i32`), each sequence's offset in bytes (`i64`), and
//! the numbers of the sequences that begin documents (`i64`), which end with the count of sequences.
//! A multimodal set adds a byte a sequence. fairseq's has neither those numbers nor their count.

use std::io::{BufReader, Read};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::{Count, Error, Result};
use crate::schema::DType;
use crate::source::{Input, SourceFile};

const MAGIC: &[u8] = b"MMIDIDX\0\0";
/// That of the older layout, which `--dataset-impl lazy` and `cached` wrote.
const OLD_MAGIC: &[u8] = b"TNTIDX\0\0";
const HEADER_BYTES: u64 = 34;
const FAIRSEQ_HEADER_BYTES: u64 = 26;
/// A sequence's length and offset.
const SEQUENCE_BYTES: u64 = 12;
const MAX_DOCUMENT_BYTES: u64 = 1 << 30;

pub(super) fn has_magic(head: &[u8]) -> bool {
    head.starts_with(MAGIC) || head.starts_with(OLD_MAGIC)
}

/// The type that a code stands for. Forks differ in which of 6 and 7 is `f32`, so the size of a float
/// is found from the files.
fn dtype(code: u8) -> Option<DType> {
    use DType::{F32, I8, I16, I32, I64, U8, U16, U32, U64};
    [U8, I8, I16, I32, I64, F32, F32, U16, U32, U64].get(usize::from(code).checked_sub(1)?).copied()
}

fn head(file: &SourceFile) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    file.open()?
        .take(HEADER_BYTES)
        .read_to_end(&mut head)
        .map_err(|error| file.unreadable(error))?;
    Ok(head)
}

/// The integer type that a file names, if it is an index of either layout.
pub(in crate::source) fn stated_dtype(file: &SourceFile) -> Option<DType> {
    let head = head(file).ok()?;
    // The code follows a version of eight bytes.
    let rest = head.strip_prefix(MAGIC).or(head.strip_prefix(OLD_MAGIC))?;
    dtype(*rest.get(8)?).filter(|dtype| !dtype.is_float())
}

/// What an index's header says.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Index {
    pub(super) dtype: DType,
    pub(super) sequences: u64,
    /// How many numbers of sequences it lists.
    boundaries: u64,
    header_bytes: u64,
}

/// Where a document begins.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) document: u64,
    pub(super) sequence: u64,
    /// In the `.bin` file.
    pub(super) offset: u64,
}

impl Index {
    /// Reads the header of `file`, and checks it against the size of that and of `tokens`.
    pub(super) fn read(file: &SourceFile, tokens: &SourceFile) -> Result<Self> {
        let (head, refuse) = (head(file)?, |problem: String| Err(file.at().error(problem)));
        let as_stream = |dtype: Option<DType>| {
            let dtype = dtype.map_or("TYPE".into(), |dtype| dtype.to_string());
            format!(
                "to read the tokens as one stream, give {} with --format tokens --dtype {dtype}",
                tokens.path.display()
            )
        };
        let word = |at: usize| head.get(at..)?.first_chunk().copied().map(u64::from_le_bytes);
        if head.starts_with(OLD_MAGIC) {
            return refuse(format!(
                "it is an index of the old lazy or cached layout; {}",
                as_stream(stated_dtype(file))
            ));
        } else if !head.starts_with(MAGIC) {
            return refuse(
                "it is not a Megatron index; give the .idx file, and not the .bin".into(),
            );
        } else if file.open()?.is_compressed() || tokens.open()?.is_compressed() {
            return refuse("it or its .bin file is compressed; decompress both".into());
        }
        let cut_short = || file.at().error("it is cut short; copy or download it again");
        let sequences = word(18).ok_or_else(cut_short)?;
        let (Some(1), Some(dtype)) = (word(9), dtype(head[17])) else {
            return refuse(format!(
                "its version or its type of tokens is unknown; {}",
                as_stream(None)
            ));
        };
        let listed = sequences.saturating_mul(SEQUENCE_BYTES);
        let (boundaries, header_bytes) =
            match listed.saturating_add(FAIRSEQ_HEADER_BYTES) == file.size {
                true => (0, FAIRSEQ_HEADER_BYTES),
                false => (word(26).ok_or_else(cut_short)?, HEADER_BYTES),
            };
        let size = boundaries.saturating_mul(8).saturating_add(listed).saturating_add(header_bytes);
        if file.size < size {
            return Err(cut_short());
        } else if ![0, sequences].contains(&(file.size - size)) {
            return refuse(format!(
                "it is longer than its header says; {}",
                as_stream(Some(dtype))
            ));
        }
        let mut index = Self { dtype, sequences, boundaries, header_bytes };
        let Some(last) = sequences.checked_sub(1) else { return Ok(index) };
        let (length, offset) =
            Documents::open(file, index, Position { sequence: last, ..Position::default() })?
                .sequence()?;
        let end = |dtype: DType| offset.saturating_add(length * dtype.size() as u64);
        if dtype.is_float() && end(DType::F32) != tokens.size {
            index.dtype = DType::F64;
        }
        if end(index.dtype) != tokens.size {
            return Err(tokens.at().error(format!(
                "it has {}, but {} describes {}; one is cut short, or they do not belong together",
                Count(tokens.size, "byte"),
                file.path.display(),
                end(dtype)
            )));
        }
        Ok(index)
    }
}

/// Walks the three lists of an index side by side.
pub(super) struct Documents<'a> {
    file: &'a SourceFile,
    index: Index,
    lengths: BufReader<Input>,
    offsets: BufReader<Input>,
    boundaries: BufReader<Input>,
    /// That of the next document.
    pub(super) position: Position,
}

fn next<const BYTES: usize>(file: &SourceFile, list: &mut BufReader<Input>) -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    list.read_exact(&mut bytes).map(|()| bytes).map_err(|error| file.unreadable(error))
}

impl<'a> Documents<'a> {
    pub(super) fn open(file: &'a SourceFile, index: Index, position: Position) -> Result<Self> {
        let list = |offset: u64| {
            let mut input = file.open()?;
            input.skip(index.header_bytes + offset).map_err(|error| file.unreadable(error))?;
            Ok::<_, Error>(BufReader::new(input))
        };
        let (sequences, boundary) = (index.sequences, index.boundaries.min(position.document + 1));
        Ok(Self {
            lengths: list(4 * position.sequence)?,
            offsets: list(4 * sequences + 8 * position.sequence)?,
            boundaries: list(SEQUENCE_BYTES * sequences + 8 * boundary)?,
            file,
            index,
            position,
        })
    }

    /// The next sequence's length and offset.
    fn sequence(&mut self) -> Result<(u64, u64)> {
        let length = u32::from_le_bytes(next(self.file, &mut self.lengths)?);
        Ok((length.into(), u64::from_le_bytes(next(self.file, &mut self.offsets)?)))
    }

    /// Whether the next document is in the list. A sequence after the last that is stands alone.
    pub(super) fn is_listed(&self) -> bool {
        self.position.document + 1 < self.index.boundaries
    }

    /// Where the next document lies in the `.bin` file.
    pub(super) fn next(&mut self) -> Result<Option<Range<u64>>> {
        let (Position { document, sequence, offset: start }, file) = (self.position, self.file);
        let error = |problem: &str| Err(file.at().record(document).error(problem));
        let last = match self.is_listed() {
            true => u64::from_le_bytes(next(file, &mut self.boundaries)?),
            false if sequence == self.index.sequences => return Ok(None),
            false => sequence + 1,
        };
        if !(sequence..=self.index.sequences).contains(&last) {
            return error(
                "its documents are out of order, so it is damaged; copy or download it again",
            );
        }
        let mut end = start;
        for _ in sequence..last {
            let (length, offset) = self.sequence()?;
            if offset != end {
                return error(
                    "its offsets disagree with its lengths, so it is damaged; copy or download it again",
                );
            }
            end += length * self.index.dtype.size() as u64;
            if end - start > MAX_DOCUMENT_BYTES {
                return error(
                    "the document is past the limit of 1 GiB; to read the tokens as one stream, give the .bin file with --format tokens and --dtype",
                );
            }
        }
        self.position = Position { document: document + 1, sequence: last, offset: end };
        Ok(Some(start..end))
    }
}
