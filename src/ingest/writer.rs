//! Rows that come from a program.
//!
//! They are spooled to Arrow files and then ingested like any others, so every option applies.
//! Buffers that the program lends count as parts of those files, but are never written to them.

mod infer;
mod key;
mod revise;
mod rows;
mod spool;
mod stream;

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Metadata, Schema, SchemaRef};

pub use self::infer::{Cell, RowBuilder};
use self::key::Lookup;
pub(super) use self::rows::Origin;
pub use self::rows::Rows;
use self::spool::{Spool, program};
use self::stream::Lent;
use super::outlook::with_reason;
use super::{Ingest, Ingested};
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::schema::Column;
use crate::source::table::{self, PROGRAM};
use crate::source::{BATCH_BYTES, FormatId, IngestOptions, OnError, join};
use crate::storage::Folder;
use crate::version::{Lock, check_destination};

/// Makes a cache from rows that a program has.
///
/// The rows are a typed table, to which [`IngestOptions`] apply as they do to Parquet. The cache
/// does not change until [`commit`](Self::commit), and other writers wait until then.
///
/// ```
/// use ndarray::Array2;
/// use rowmap::{IngestOptions, Rows, Writer};
/// # let folder = tempfile::tempdir().unwrap();
/// # let cache = folder.path().join("cache");
///
/// let mut writer = Writer::new(&cache, &IngestOptions::default().label("kind"))?;
/// let features = Array2::<f32>::zeros((2, 8));
/// writer.write([("x", Rows::from(&features)), ("kind", Rows::text(["cat", "dog"]))])?;
/// let dataset = writer.commit()?.dataset;
/// assert_eq!(dataset.len(), 2);
/// # Ok::<(), rowmap::Error>(())
/// ```
pub struct Writer {
    options: IngestOptions,
    rows: u64,
    /// Set while a write is under way, and so for good if it fails with some of its rows spooled.
    has_failed: bool,
    /// The rows that came one by one, and wait to be spooled together.
    held: RowBuilder,
    /// The metadata of the schema of rows that are given by column.
    metadata: Metadata,
    target: Target,
}

enum Target {
    /// The cache holds the key, so rows go nowhere.
    Fresh(Ingest),
    Spool(Box<Spool>),
}

// A public type keeps its auto traits, and the `dyn Storage` inside this one lacks these two.
impl std::panic::UnwindSafe for Writer {}
impl std::panic::RefUnwindSafe for Writer {}

impl Target {
    fn earlier_columns(&self, options: &IngestOptions) -> Result<Vec<Column>> {
        match self {
            Self::Fresh(_) => Ok(Vec::new()),
            Self::Spool(spool) => spool.earlier_columns(options),
        }
    }

    fn lock(cache: &Folder, options: &IngestOptions) -> Result<Self> {
        let lock = Lock::acquire(cache, &options.progress)?;
        Ok(match key::look_up(&lock.folder, options)? {
            Lookup::Fresh(ingest) => Self::Fresh(ingest),
            Lookup::Write(_) => Self::Spool(Box::new(Spool::new(lock)?)),
        })
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").finish_non_exhaustive()
    }
}

impl Writer {
    /// Checks the options, and waits for any other writer of this cache.
    ///
    /// If the cache holds the [`key`](IngestOptions::key), this takes no lock, and the writer
    /// [`is_fresh`](Self::is_fresh). So is one that has waited for another writer of that key.
    pub fn new(cache: impl AsRef<Path>, options: &IngestOptions) -> Result<Self> {
        let applies =
            |name: &str| name != "format" && join::applies(name, FormatId::Arrow, options);
        if let Some(name) = options.given().keys().find(|name| !applies(name)) {
            return Err(Error::usage(format!("the option {name} does not apply to {PROGRAM}")));
        }
        // The rows lie in no folder, so their paths start at the working one.
        let root = options.root.clone().or(options.files.as_ref().map(|_| ".".into()));
        let options = IngestOptions { root, ..options.clone() }.with_absolute_paths()?;
        let cache = Folder::new(cache.as_ref())?;
        let options = options.format(FormatId::Arrow.name());
        let target = cache.job(|| {
            check_destination(&cache)?;
            match key::look_up(&cache, &options)? {
                Lookup::Fresh(ingest) => Ok(Target::Fresh(ingest)),
                Lookup::Write(stale) => Target::lock(&cache, &options)
                    .map_err(|error| with_reason(error, &cache, stale.as_ref())),
            }
        })?;
        options.progress.begin("taking rows", 0);
        let earlier = target.earlier_columns(&options)?;
        let (held, metadata) = (RowBuilder::new(&options, &earlier), Metadata::new());
        Ok(Self { options, rows: 0, has_failed: false, held, metadata, target })
    }

    /// Whether the cache already holds the rows of the [`key`](IngestOptions::key). They need not be
    /// made then: writes do nothing, and [`commit`](Self::commit) only opens the cache.
    pub fn is_fresh(&self) -> bool {
        matches!(self.target, Target::Fresh(_))
    }

    /// Adds rows, given by column. Every call names the same columns, in any order.
    ///
    /// A column's element type widens to hold that of a later call. Its shape stays the same.
    pub fn write<'a, N: AsRef<str>, R: Into<Rows<'a>>>(
        &mut self,
        columns: impl IntoIterator<Item = (N, R)>,
    ) -> Result<()> {
        self.flush()?;
        let columns = Vec::from_iter(columns.into_iter().map(|(name, rows)| (name, rows.into())));
        self.add(&Vec::from_iter(columns.iter().map(|(name, rows)| (name.as_ref(), rows))))
    }

    /// Adds one row, which is a record. The columns' types are inferred from the values.
    ///
    /// Rows are converted some megabytes at a time, so a bad one may fail a later call.
    ///
    /// ```
    /// use rowmap::serde_json::json;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let cache = folder.path().join("cache");
    ///
    /// let mut writer = rowmap::Writer::new(&cache, &Default::default())?;
    /// writer.write_row(json!({"score": 1, "tokens": [7, 8]}))?;
    /// writer.write_row(json!({"score": 0.5, "tokens": [9]}))?;
    /// let dataset = writer.commit()?.dataset;
    /// assert_eq!(dataset.columns()[1].to_string(), "ragged i64");
    /// # Ok::<(), rowmap::Error>(())
    /// ```
    pub fn write_row(&mut self, row: impl Into<Cell>) -> Result<()> {
        let members = match row.into() {
            Cell::Record(members) => members,
            other => return Err(Error::usage(format!("a row is a record, not {other}"))),
        };
        if self.hold_row(members)? < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    /// Adds a row to those that wait, and returns about how much memory they take.
    #[doc(hidden)]
    pub fn hold_row(&mut self, members: Vec<(String, Cell)>) -> Result<usize> {
        if !self.is_fresh() {
            self.held.push(members).inspect_err(|_| self.has_failed = true)?;
        }
        Ok(self.held.memory())
    }

    /// Spools the rows that wait.
    #[doc(hidden)]
    pub fn flush(&mut self) -> Result<()> {
        if self.held.memory() == 0 {
            return Ok(());
        }
        let written = self.held.take().and_then(|columns| self.write(columns));
        written.inspect_err(|_| self.has_failed = true)
    }

    /// Takes class names from a Hugging Face dataset's metadata, for rows that come with none.
    #[doc(hidden)]
    pub fn name_classes(&mut self, metadata: &str) {
        self.metadata = table::class_names_metadata(metadata);
    }

    /// The columns of the cache that is appended to, or else those of `--like`.
    #[doc(hidden)]
    pub fn earlier_columns(&self) -> Result<Vec<Column>> {
        self.target.earlier_columns(&self.options)
    }

    /// What infers the type of one column that is given value by value, for [`write`](Self::write).
    #[doc(hidden)]
    pub fn column_builder(&self, name: &str) -> RowBuilder {
        self.held.for_column(name)
    }

    /// Adds the rows of an Arrow record batch.
    pub fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        self.spool_batch(batch, &Lent::default())
    }

    /// Like [`write_batch`](Self::write_batch), for a batch that stays in memory anyway. The writer
    /// shares its buffers until the commit, and so need not copy them to a temporary file.
    pub fn lend_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        self.spool_batch(batch, &Lent::of(batch.columns()))
    }

    fn spool_batch(&mut self, batch: &RecordBatch, lent: &Lent) -> Result<()> {
        self.flush()?;
        let Target::Spool(spool) = &mut self.target else { return Ok(()) };
        let schema = batch.schema_ref();
        let plain = |(field, array): (&Arc<Field>, &ArrayRef)| {
            let field = table::with_order(field, array);
            // A slice of a dictionary or a view would be written with all of its values.
            let array = table::cast(array, &table::plain(array.data_type()))
                .map_err(|problem| program().field(field.name()).error(problem))?;
            Ok((field.with_data_type(array.data_type().clone()), array))
        };
        let (fields, arrays): (Vec<_>, Vec<_>) =
            schema.fields().iter().zip(batch.columns()).map(plain).collect::<Result<_>>()?;
        if arrays.is_empty() {
            return Err(program().error("they have no column"));
        }
        let bytes = arrays.iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0));
        let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let pieces = pieces(batch.num_rows(), bytes.sum());
        let batch = RecordBatch::try_new(schema.clone(), arrays).map_err(Error::usage)?;
        let new_fields = spool.check(&schema, self.rows, &self.options)?;
        let had_failed = std::mem::replace(&mut self.has_failed, true);
        new_fields.map_or(Ok(()), |fields| spool.begin(&schema, self.rows, fields))?;
        for rows in pieces.filter(|rows| !rows.is_empty()) {
            self.options.progress.advance(0)?;
            spool.write(&batch.slice(rows.start, rows.len()), lent)?;
            self.rows += rows.len() as u64;
        }
        self.has_failed = had_failed;
        Ok(())
    }

    /// Says what the columns are, with their classes and field names, and adds no row.
    pub(crate) fn declare(&mut self, columns: &[Column]) -> Result<SchemaRef> {
        let field = |column: &Column| {
            let about = serde_json::json!(column).to_string();
            let field = Field::new(&column.name, column.arrow_type(), true);
            field.with_metadata(Metadata::new().with(Column::ARROW_KEY, about))
        };
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))));
        self.write_batch(&RecordBatch::new_empty(schema.clone())).map(|()| schema)
    }

    /// Adds all the rows of a dataset, which may be a view.
    pub fn write_dataset(&mut self, dataset: &Dataset) -> Result<()> {
        if self.is_fresh() {
            return Ok(());
        }
        self.flush()?;
        let with_ids = dataset.columns().iter().filter(|it| it.categories.is_some());
        if self.rows == 0 {
            self.options.given_ids = with_ids.cloned().collect();
        } else {
            for column in dataset.columns() {
                let first = self.options.given_ids.iter().find(|it| it.name == column.name);
                let plain = || Column::tensor(&column.name, column.dtype, &[]);
                let ours = Column { categories: column.categories.clone(), ..plain() };
                first.unwrap_or(&plain()).expect_same_ids(&ours)?;
            }
        }
        let schema = self.declare(dataset.columns())?;
        dataset.scan(BATCH_BYTES as u64, |rows| {
            let arrays = rows.into_arrow()?.columns().to_vec();
            self.write_batch(&RecordBatch::try_new(schema.clone(), arrays).map_err(Error::usage)?)
        })
    }

    fn add(&mut self, columns: &[(&str, &Rows<'_>)]) -> Result<()> {
        let Target::Spool(spool) = &mut self.target else { return Ok(()) };
        let (first, count) = columns.first().map_or(("", 0), |(name, rows)| (*name, rows.len()));
        let mut names = HashSet::new();
        for (name, rows) in columns {
            if rows.len() != count {
                let expected = format!("{count}, as in {first:?}");
                return Err(Error::mismatch(format!("the rows of {name:?}"), expected, rows.len()));
            } else if !names.insert((name, rows.is_shadow)) {
                return Err(Error::usage(format!("two columns are named {name:?}")));
            }
        }
        let bad =
            columns.iter().filter_map(|(name, rows)| Some((rows.bad.first_key_value()?, name)));
        if let Some(((&row, problem), name)) = bad.min_by_key(|it| it.0.0)
            && self.options.on_error == OnError::Fail
        {
            return Err(program().record(self.rows + row as u64).field(name).error(problem));
        }
        if columns.iter().any(|(_, rows)| rows.revision.is_some()) {
            let own = columns.iter().filter(|(_, rows)| !rows.is_shadow);
            spool.revise(own.map(|(name, rows)| (*name, rows.revision)));
        }
        let before = self.rows;
        // Borrowed rows are copied, and so go a piece at a time.
        for piece in pieces(count, columns.iter().map(|(_, rows)| rows.borrowed_bytes()).sum()) {
            let arrays = columns.iter().map(|(name, rows)| rows.to_arrow(name, piece.clone()));
            let faults = columns.iter().filter_map(|(name, rows)| rows.faults(name, piece.clone()));
            let (fields, arrays): (Vec<_>, Vec<_>) =
                arrays.chain(faults.map(Ok)).collect::<Result<_>>()?;
            let lent =
                Lent::of(arrays.iter().zip(columns).filter(|it| it.1.1.is_lent).map(|it| it.0));
            let schema = Schema::new_with_metadata(fields, self.metadata.clone());
            let batch = RecordBatch::try_new(Arc::new(schema), arrays);
            let batch = batch.map_err(|_| program().error("they have no column"))?;
            self.spool_batch(&batch, &lent)
                .inspect_err(|_| self.has_failed |= self.rows > before)?;
        }
        Ok(())
    }

    /// Writes the shards and makes them the cache's current version.
    pub fn commit(mut self) -> Result<Ingested> {
        if !self.has_failed {
            self.flush()?;
        }
        match self.target {
            Target::Fresh(ingest) => ingest.commit(),
            Target::Spool(_) if self.has_failed => {
                Err(program().error("an earlier write failed part way; start a new writer"))
            }
            Target::Spool(spool) => spool.commit(&self.options),
        }
    }
}

/// Cuts rows of `bytes` in all into at least one range, each of about a batch's size.
fn pieces(rows: usize, bytes: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let step = rows.div_ceil(bytes.div_ceil(BATCH_BYTES).max(1)).max(1);
    (0..rows.max(1)).step_by(step).map(move |start| start..rows.min(start + step))
}
