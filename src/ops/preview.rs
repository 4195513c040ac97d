//! The beginnings of some rows, for showing them.

use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::schema::{Column, Kind};
use crate::table::Scratch;
use crate::value::{BadRow, Pool, Value};

impl Dataset {
    /// The first `elements` of each of these rows in column number `column`, and how
    /// many items each row has unless it is null. Tensors and lists come as flat lists.
    #[doc(hidden)]
    pub fn preview(
        &self,
        column: usize,
        rows: &[u64],
        elements: usize,
    ) -> Result<(Value, Vec<Option<usize>>)> {
        let scratch = Scratch::default();
        let (mut cells, lengths) = self.prefixes(column, rows, elements, &scratch)?;
        let about = &self.shared_column(&self.column_names()[column])?.bare;
        let flat = match about.kind {
            Kind::Tensor | Kind::Ragged => {
                &Column { kind: Kind::Ragged, ..Column::tensor(&about.name, about.dtype, &[]) }
            }
            _ => about,
        };
        if about.kind == Kind::Text {
            for (text, _) in cells.values.iter_mut().zip(&lengths).filter(|it| *it.1 > elements) {
                // The cut may have fallen inside a character.
                if let Err(cut) = str::from_utf8(text)
                    && cut.error_len().is_none()
                {
                    *text = &text[..cut.valid_up_to()];
                }
            }
        }
        let value = cells.pack(flat, &Pool::default())?.into_value(flat);
        let value = value
            .map_err(|BadRow { slot, problem }| Error::row(&about.name, rows[slot], problem))?;
        let unless_null = |(slot, length)| (cells.nulls.get(slot) != Some(&true)).then_some(length);
        Ok((value, lengths.into_iter().enumerate().map(unless_null).collect()))
    }
}
