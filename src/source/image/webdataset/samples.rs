//! Groups a tar's members into samples. A member's name is only ever text here, never a path to
//! open.

use tar::EntryType;

use crate::decode;
use crate::error::{Location, Result};
use crate::source::image::folder::HEAD_BYTES;
use crate::source::image::rows::MAX_ROW_BYTES;
use crate::source::image::stream::Stream;
use crate::storage::tar::{Entry, Member, Members, SPARSE};

pub(super) const MAX_FIELDS: usize = 256;
pub(super) const SAMPLE_NAMING: &str = "a sample is the adjacent members whose names agree up to the first \
    dot, and a tar that is only a folder of images needs --format images";

/// How much of a member's content is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadAmount {
    Nothing,
    /// Enough for a number or the name of a class.
    Word,
    /// All of it, unless its first bytes show that it is not an image.
    Image,
    All,
}

/// The most that a member may hold to count as a word.
pub(super) const MAX_WORD_BYTES: usize = 1024;

/// Adjacent members with one key.
#[derive(Default)]
pub(super) struct Sample {
    /// Where its first header begins.
    pub(super) start: u64,
    pub(super) key: Vec<u8>,
    /// Each member's field and content.
    pub(super) fields: Vec<(String, Vec<u8>)>,
    /// Why it cannot be a row, and at which field.
    pub(super) damage: Option<(Option<String>, String)>,
    bytes: u64,
}

impl Sample {
    /// The name of its member with this field, or else of the sample.
    pub(super) fn at(&self, file: Location, field: Option<&str>) -> Location {
        let key = String::from_utf8_lossy(&self.key);
        match field {
            Some(field) => file.field(format!("{key}.{field}")),
            None if key.is_empty() => file,
            None => file.field(key),
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(name, _)| &name[..])
    }
}

/// A name's key and field, unless it is hidden, has no dot, or is WebDataset's own metadata.
fn split(name: &[u8]) -> Option<(&[u8], String)> {
    let base = name.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    let dot = base + name[base..].iter().position(|&byte| byte == b'.').filter(|&dot| dot > 0)?;
    let top = name.split(|&byte| byte == b'/').find(|part| *part != b".")?;
    let is_metadata = top.starts_with(b"__") && top.ends_with(b"__");
    (!is_metadata).then(|| (&name[..dot], String::from_utf8_lossy(&name[dot + 1..]).to_lowercase()))
}

pub(super) struct Samples<'a> {
    members: Members<Stream<'a>>,
    /// The first member of the next sample, whose content has not been read.
    peeked: Option<Entry>,
    /// How many links and files with no dot in their names were skipped, and the first one's name.
    pub(super) skipped: Option<(u64, String)>,
}

impl<'a> Samples<'a> {
    pub(super) fn new(stream: Stream<'a>) -> Self {
        let stop = stream.stop;
        Self { members: Members::new(stream, stop), peeked: None, skipped: None }
    }

    pub(super) fn stream(&self) -> &Stream<'a> {
        &self.members.stream
    }

    pub(super) fn next(&mut self, wanted: &dyn Fn(&str) -> ReadAmount) -> Result<Option<Sample>> {
        let mut sample: Option<Sample> = None;
        while let Some(entry) =
            self.peeked.take().map_or_else(|| self.members.next(), |it| Ok(Some(it)))?
        {
            let start = entry.start;
            let member = match entry.member {
                Ok(member) => member,
                Err(problem) => {
                    // The damaged entry may have been one of this sample's members.
                    let mut sample = sample.unwrap_or(Sample { start, ..Sample::default() });
                    sample.damage.get_or_insert((None, problem));
                    return Ok(Some(sample));
                }
            };
            let is_file = matches!(
                member.kind,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse
            );
            let Some((key, field)) = split(&member.name).filter(|_| is_file) else {
                self.skip_member(&member, is_file);
                continue;
            };
            let sample = match &mut sample {
                Some(sample) if sample.key != key => {
                    self.peeked = Some(Entry { start, member: Ok(member) });
                    break;
                }
                none => none.get_or_insert_with(|| Sample {
                    start,
                    key: key.into(),
                    ..Sample::default()
                }),
            };
            if let Some(problem) = self.add(sample, &field, &member, wanted(&field))? {
                sample.damage.get_or_insert((Some(field), problem));
            }
        }
        Ok(sample)
    }

    fn skip_member(&mut self, member: &Member, is_file: bool) {
        let name = String::from_utf8_lossy(&member.name);
        let has_no_dot = name.rsplit('/').next().is_some_and(|base| !base.contains('.'));
        if if is_file { has_no_dot } else { !member.kind.is_dir() } {
            self.skipped.get_or_insert_with(|| (0, name.into())).0 += 1;
        }
    }

    /// Reads a member into its sample, or says why it cannot be.
    fn add(
        &mut self,
        sample: &mut Sample,
        field: &str,
        &Member { size, kind, .. }: &Member,
        wanted: ReadAmount,
    ) -> Result<Option<String>> {
        sample.bytes = sample.bytes.saturating_add(size);
        let problem = if sample.names().any(|name| name == field) {
            Some("the sample has this field twice".into())
        } else if sample.fields.len() == MAX_FIELDS {
            Some(format!("the sample has over {MAX_FIELDS} fields; {SAMPLE_NAMING}"))
        } else if kind.is_gnu_sparse() {
            Some(SPARSE.into())
        } else if sample.bytes > MAX_ROW_BYTES {
            Some("the sample is over 1 GiB, the limit for a row".into())
        } else {
            let (stream, mut content) = (&mut self.members.stream, Vec::new());
            let first = match wanted {
                ReadAmount::Nothing => 0,
                ReadAmount::Word => MAX_WORD_BYTES as u64 + 1,
                ReadAmount::Image => HEAD_BYTES,
                ReadAmount::All => size,
            };
            stream.read(first.min(size), &mut content)?;
            if wanted == ReadAmount::Image && decode::is_image(&content) {
                stream.read(size - content.len() as u64, &mut content)?;
            }
            sample.fields.push((field.into(), content));
            None
        };
        let is_complete = self.members.finish_member()?;
        Ok(if is_complete { problem } else { Some("the tar is cut short in this member".into()) })
    }
}
