//! The Arrow streams, in a temporary folder, that a program's rows wait in.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_schema::{Schema, SchemaRef};

use super::revise::{Revisions, is_shadow};
use super::rows::Revision;
use super::stream::{Lent, StreamFile};
use crate::error::{At, Error, Location, Result};
use crate::ingest::current::{Current, like_cache};
use crate::ingest::{Ingest, Ingested};
use crate::progress::Progress;
use crate::schema::Column;
use crate::source::table::{self, FIRST_ROW_KEY, PROGRAM, Union};
use crate::source::{IngestOptions, SourceFile};
use crate::storage::{Durability, Folder, Splices, TemporaryFolder};
use crate::table::write::arrow_io_error;
use crate::version::Lock;

pub(super) struct Spool {
    /// A new file is begun whenever the types change.
    stream: Option<Stream>,
    files: u64,
    left_out: LeftOut,
    fields: Union,
    revisions: Revisions,
    has_shadows: bool,
    folder: TemporaryFolder,
    /// Last, so that it outlives the spooled files.
    lock: Lock,
}

struct Stream {
    path: PathBuf,
    schema: SchemaRef,
    file: StreamFile,
}

/// The lent buffers that each finished file leaves out, by its name.
#[derive(Default)]
struct LeftOut(HashMap<OsString, Arc<Splices>>);

impl LeftOut {
    fn set(&mut self, path: &Path, splices: Splices) {
        self.0.insert(path.file_name().unwrap_or_default().into(), splices.into());
    }

    fn put_back(&self, file: &mut SourceFile) {
        if let Some(splices) = file.path.file_name().and_then(|name| self.0.get(name)) {
            file.splice(splices);
        }
    }
}

fn file_path(folder: &Folder, number: u64) -> PathBuf {
    folder.path().join(format!("{number:012}.arrow"))
}

/// What errors name in place of a file.
pub(super) fn program() -> Location {
    Location::file(Path::new(PROGRAM))
}

impl Spool {
    pub(super) fn new(lock: Lock) -> Result<Self> {
        let folder = lock.folder.scratch_folder()?;
        let (stream, left_out, fields, revisions) = Default::default();
        Ok(Self { stream, files: 0, left_out, fields, revisions, has_shadows: false, folder, lock })
    }

    /// The columns of the cache that is appended to, or else those of `--like`.
    pub(super) fn earlier_columns(&self, options: &IngestOptions) -> Result<Vec<Column>> {
        let cache = &self.lock.folder;
        let base =
            options.append.then(|| cache.job(|| Current::before(cache, true))).transpose()?;
        let like = match (base.flatten(), &options.like) {
            (Some(base), _) => base.like(),
            (None, Some(path)) => like_cache(path, options.pinned_like.as_ref())?,
            (None, None) => return Ok(Vec::new()),
        };
        // A column of ids says nothing of the type of the values that they stand for.
        Ok(like.columns.into_iter().filter(|column| column.categories.is_none()).collect())
    }

    /// Takes the columns of the next rows, of which some revise the earlier rows.
    pub(super) fn revise<'a>(
        &mut self,
        columns: impl Iterator<Item = (&'a str, Option<Revision>)>,
    ) {
        self.revisions.add(columns);
        // The earlier files are compared with the later ones once they have been rewritten.
        self.fields = Union::default();
    }

    /// The fields that there would be with rows of this schema from `row` on, or `None` if they
    /// continue the open file. What cannot be ingested fails now, and not at the end.
    pub(super) fn check(
        &self,
        schema: &SchemaRef,
        row: u64,
        options: &IngestOptions,
    ) -> Result<Option<Union>> {
        let place = match &self.stream {
            Some(stream) if stream.schema == *schema => return Ok(None),
            Some(_) => format!("row {row}"),
            None => "the first rows".into(),
        };
        let mut fields = self.fields.clone();
        let own = Vec::from_iter(schema.fields().iter().filter(|it| !is_shadow(it)).cloned());
        let own = SchemaRef::new(Schema::new_with_metadata(own, schema.metadata().clone()));
        fields.add(&place, table::describe(&own).map_err(|problem| program().error(problem))?);
        // With `--labels`, the label is a field of that table.
        let label = options.label.clone().filter(|_| options.labels.is_none());
        let options = &IngestOptions { label, ..options.clone() };
        table::wanted(&fields.fields, table::roles(&fields.fields, options)?, &program())?;
        Ok(Some(fields))
    }

    /// Begins a file for the rows from `row` on, with the `fields` that [`check`](Self::check) gave.
    pub(super) fn begin(&mut self, schema: &SchemaRef, row: u64, fields: Union) -> Result<()> {
        self.end_file()?;
        let path = file_path(&self.folder, self.files);
        self.files += 1;
        self.has_shadows |= schema.fields().iter().any(|it| is_shadow(it));
        let mut marked = Schema::clone(schema);
        marked.metadata.insert(FIRST_ROW_KEY, row.to_string());
        let file = self.create(&path, &marked)?;
        (self.stream, self.fields) = (Some(Stream { path, schema: schema.clone(), file }), fields);
        Ok(())
    }

    fn create(&self, path: &Path, schema: &Schema) -> Result<StreamFile> {
        let file = self.folder.storage().create(self.folder.path(), Durability::Scratch);
        let file = file.map_err(|error| self.lock.explain(error))?;
        StreamFile::new(file, schema).at(path)
    }

    /// Adds rows of the open file's schema.
    pub(super) fn write(&mut self, batch: &RecordBatch, lent: &Lent) -> Result<()> {
        let Some(Stream { path, file, .. }) = &mut self.stream else { return Ok(()) };
        file.write(batch, lent).at(path)
    }

    fn end_file(&mut self) -> Result<()> {
        let Some(Stream { path, file, .. }) = self.stream.take() else { return Ok(()) };
        self.publish(&path, file)
    }

    fn publish(&mut self, path: &Path, file: StreamFile) -> Result<()> {
        let (file, splices) = file.finish().at(path)?;
        self.left_out.set(path, splices);
        file.publish(path).map_err(|error| self.lock.explain(error))
    }

    /// Writes a file again if the revisions change it.
    fn rewrite(&mut self, path: &Path, progress: &Progress) -> Result<()> {
        let mut source = SourceFile::stat(path)?;
        self.left_out.put_back(&mut source);
        let reader = StreamReader::try_new_buffered(source.open()?, None);
        let reader = reader.map_err(arrow_io_error).at(path)?;
        let revised = self.revisions.apply(&RecordBatch::new_empty(reader.schema()))?.schema();
        if revised == reader.schema() {
            return Ok(());
        }
        let mut file = self.create(path, &revised)?;
        for batch in reader {
            progress.advance(0)?;
            let batch = self.revisions.apply(&batch.map_err(arrow_io_error).at(path)?)?;
            file.write(&batch, &Lent::default()).at(path)?;
        }
        self.publish(path, file)
    }

    /// Ingests the files into the cache.
    pub(super) fn commit(mut self, options: &IngestOptions) -> Result<Ingested> {
        if self.stream.is_none() {
            return Err(program().error("there are none, so their columns are not known"));
        }
        self.end_file()?;
        let is_revised = self.has_shadows || !self.revisions.is_empty();
        for number in (0..self.files).filter(|_| is_revised) {
            self.rewrite(&file_path(&self.folder, number), &options.progress)?;
        }
        let Self { folder, lock, left_out, .. } = self;
        let ingested = lock.folder.clone().job(|| {
            Ingest::plan_spooled(lock, folder.path(), |it| left_out.put_back(it), options)?.commit()
        });
        // The user has never seen the spool's paths, so errors name the program instead.
        ingested.map_err(|error| match error {
            Error::Source { mut at, problem } => {
                if at.path.starts_with(folder.path()) {
                    at.path = PROGRAM.into();
                }
                let first = file_path(&folder, 0);
                at.error(problem.replace(&first.display().to_string(), "the program"))
            }
            error => error,
        })
    }
}
