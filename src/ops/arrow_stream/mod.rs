//! A dataset's rows as a stream of Arrow record batches, for query engines and data frames.

mod arrays;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};
use derive_setters::Setters;
use serde::Deserialize;

use self::arrays::Converter;
use crate::error::{Error, Result};
use crate::load::{Dataset, Scan};

/// A record batch holds about this many bytes of rows at most.
const BATCH_BYTES: u64 = 8 << 20;

/// The options of [`Dataset::arrow_stream`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct ArrowOptions {
    /// The name of a first column to add, with each row's number in the dataset as `i64`.
    #[setters(into)]
    pub row_numbers: Option<String>,
    /// Gives class ids as integers, and not as dictionaries of their names.
    pub class_ids: bool,
    /// Gives a row of named fields as a struct, which copies it, and not as a list.
    pub unpack: bool,
    /// Leaves `f16` as it is. By default it is widened, since some readers refuse a table with any.
    pub keep_f16: bool,
}

/// A dataset's rows in order, as a [`RecordBatchReader`]. It reads a batch when that is asked for.
///
/// A failure is an [`ArrowError::ExternalError`] that holds an [`Error`], and ends the stream.
/// A clone goes on from the same row by itself.
#[derive(Clone)]
pub struct ArrowStream {
    dataset: Dataset,
    schema: SchemaRef,
    converters: Arc<[Converter]>,
    has_row_numbers: bool,
    /// `None` after a failure.
    scan: Option<Scan>,
}

impl Dataset {
    /// The rows as Arrow record batches, in the types that a query expects: bools, class names,
    /// and a level of lists for each axis.
    ///
    /// Where rows lie in order, their values are borrowed from the map. That excepts bools, 16-bit
    /// floats that are widened, and nested rows.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let (csv, cache) = (folder.path().join("points.csv"), folder.path().join("points.rowmap"));
    /// # std::fs::write(&csv, "x,y\n1,2\n4,3\n")?;
    /// # let dataset = rowmap::ingest([csv], cache, &Default::default())?;
    /// for batch in dataset.arrow_stream(&rowmap::ArrowOptions::default().row_numbers("row"))? {
    ///     assert_eq!(batch?.schema().field(0).name(), "row");
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn arrow_stream(&self, options: &ArrowOptions) -> Result<ArrowStream> {
        let names = self.column_names();
        if let Some(name) = options.row_numbers.as_ref().filter(|name| names.contains(name)) {
            return Err(Error::usage(format!(
                "a column is already named {name:?}; give row_numbers another name"
            )));
        }
        let converters =
            names.iter().map(|name| Ok(Converter::new(self.shared_column(name)?, options)));
        let mut stream = ArrowStream {
            dataset: self.clone(),
            schema: Schema::empty().into(),
            converters: converters.collect::<Result<_>>()?,
            has_row_numbers: options.row_numbers.is_some(),
            scan: Some(Scan::new(BATCH_BYTES)),
        };
        // No type depends on the rows, so those of no rows are the schema.
        let arrays = stream.arrays(0..0)?;
        let fields = (options.row_numbers.iter().chain(names).zip(arrays))
            .map(|(name, array)| Field::new(name, array.data_type().clone(), true));
        stream.schema = Schema::new(Vec::from_iter(fields)).into();
        Ok(stream)
    }
}

impl ArrowStream {
    fn arrays(&self, rows: Range<u64>) -> Result<Vec<ArrayRef>> {
        let mut arrays = Vec::<ArrayRef>::new();
        if self.has_row_numbers {
            arrays.push(Arc::new(Int64Array::from_iter_values(rows.start as i64..rows.end as i64)));
        }
        let values = self.dataset.slice(rows.clone())?.into_values();
        for (converter, (value, nulls)) in self.converters.iter().zip(values) {
            arrays.push(converter.array(value, nulls.as_deref(), rows.start)?);
        }
        Ok(arrays)
    }
}

impl fmt::Debug for ArrowStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArrowStream").field("schema", &self.schema).finish_non_exhaustive()
    }
}

impl Iterator for ArrowStream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = self.scan.as_mut()?.next(&self.dataset).transpose()?;
        let batch = (rows.and_then(|rows| self.arrays(rows)))
            .map_err(|error| ArrowError::ExternalError(error.into()))
            .and_then(|arrays| RecordBatch::try_new(self.schema.clone(), arrays));
        self.scan.take_if(|_| batch.is_err());
        Some(batch)
    }
}

impl RecordBatchReader for ArrowStream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
