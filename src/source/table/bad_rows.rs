//! How the rows that a program reports as bad travel through a writer's Arrow spool.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeStringArray, RecordBatch};
use arrow_schema::{Field as ArrowField, Metadata};

use super::Fault;

/// Why rows of one column are bad. In the spool it is an extra column, which its metadata marks.
pub(crate) struct BadRows<'a> {
    /// The name of the column whose values the program could not make.
    pub(crate) column: &'a str,
    /// The reason for each row, or null if the row is good.
    pub(crate) reasons: LargeStringArray,
}

impl<'a> BadRows<'a> {
    const ARROW_KEY: &'static str = "rowmap.bad_rows";

    pub(crate) fn into_arrow(self) -> (ArrowField, ArrayRef) {
        let field = ArrowField::new(self.column, self.reasons.data_type().clone(), true);
        (field.with_metadata(Metadata::new().with(Self::ARROW_KEY, "true")), Arc::new(self.reasons))
    }

    /// Whether `field` holds bad rows' reasons, and so is not one of the table's own fields.
    pub(crate) fn is_stored_in(field: &ArrowField) -> bool {
        field.metadata().get(Self::ARROW_KEY).is_some()
    }

    fn from_arrow(field: &'a ArrowField, array: &ArrayRef) -> Option<Self> {
        let reasons = array.as_string_opt().filter(|_| Self::is_stored_in(field))?;
        Some(Self { column: field.name(), reasons: reasons.clone() })
    }
}

/// The rows of `batch` that a program reported as bad.
pub(super) fn faults(batch: &RecordBatch) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if let Some(BadRows { column, reasons }) = BadRows::from_arrow(field, array) {
            faults.extend(reasons.iter().enumerate().filter_map(|(row, problem)| {
                Some(Fault { row, problem: problem?.into(), field: Some(column.into()) })
            }));
        }
    }
    faults
}
