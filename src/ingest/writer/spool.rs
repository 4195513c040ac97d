//! The Arrow streams, in a cache's temporary folder, that a program's rows wait in.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Schema, SchemaRef};

use crate::error::{At, Error, Location, Result};
use crate::ingest::{Ingest, Ingested};
use crate::source::IngestOptions;
use crate::source::table::{self, FIRST_ROW_KEY, PROGRAM, Union};
use crate::storage::{Durability, Folder, NewFile, TemporaryFolder};
use crate::table::write::arrow_io_error;
use crate::version::Lock;

pub(super) struct Spool {
    /// A new file is begun whenever the types change.
    stream: Option<Stream>,
    files: u64,
    fields: Union,
    folder: TemporaryFolder,
    /// Last, so that it outlives the spooled files.
    lock: Lock,
}

struct Stream {
    path: PathBuf,
    schema: SchemaRef,
    file: StreamWriter<BufWriter<Box<dyn NewFile>>>,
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
        let folder = lock.folder.temporary_folder()?;
        Ok(Self { stream: None, files: 0, fields: Union::default(), folder, lock })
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
        fields.add(&place, table::describe(schema).map_err(|problem| program().error(problem))?);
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
        let mut marked = Schema::clone(schema);
        marked.metadata.insert(FIRST_ROW_KEY, row.to_string());
        let file = self.folder.storage().create(self.folder.path(), Durability::Scratch);
        let file = file.map_err(|error| self.lock.explain(error))?;
        let file = StreamWriter::try_new_buffered(file, &marked);
        let file = file.map_err(arrow_io_error).at(&path)?;
        (self.stream, self.fields) = (Some(Stream { path, schema: schema.clone(), file }), fields);
        Ok(())
    }

    /// Adds rows of the open file's schema.
    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let Some(Stream { path, file, .. }) = &mut self.stream else { return Ok(()) };
        file.write(batch).map_err(arrow_io_error).at(path)
    }

    fn end_file(&mut self) -> Result<()> {
        let Some(Stream { path, file, .. }) = self.stream.take() else { return Ok(()) };
        let buffered = file.into_inner().map_err(arrow_io_error).at(&path)?;
        let file = buffered.into_inner().map_err(|failed| failed.into_error()).at(&path)?;
        file.publish(&path).map_err(|error| self.lock.explain(error))
    }

    /// Ingests the files into the cache.
    pub(super) fn commit(mut self, options: &IngestOptions) -> Result<Ingested> {
        if self.stream.is_none() {
            return Err(program().error("there are none, so their columns are not known"));
        }
        self.end_file()?;
        let Self { folder, lock, .. } = self;
        let ingested = Ingest::plan_spooled(lock, folder.path(), options).and_then(Ingest::commit);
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
