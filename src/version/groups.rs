//! Changing the groups of added columns that the next commit names.

use arrow_buffer::{Buffer, MutableBuffer, NullBuffer};

use super::row_numbers::RowNumbers;
use crate::error::{Error, Result};
use crate::format::{Group, PlacedShard, RowsOf, ShardEntry, StoreKind};
use crate::schema::{Column, Kind};
use crate::storage::Folder;
use crate::table::write::ShardWriter;
use crate::value::arrow::{Parts, record_batch};

/// A list of rows is written this many at a time.
const LIST_STEP: usize = 1 << 20;

/// Writes batches, each with one [`Parts`] a column, as one shard. There is at least one row.
fn write_shard(
    folder: &Folder,
    store: StoreKind,
    columns: &[Column],
    batches: impl IntoIterator<Item = Vec<Parts>>,
) -> Result<ShardEntry> {
    let mut writer = ShardWriter::new(folder, columns, store, u64::MAX);
    for parts in batches {
        writer.write(&record_batch(columns, parts)?)?;
    }
    writer.finish()?.pop().ok_or_else(|| Error::usage("a shard needs a row"))
}

fn null_row(column: &Column) -> Parts {
    let zeros = |bytes| Buffer::from(MutableBuffer::from_len_zeroed(bytes));
    let parts = match column.kind {
        Kind::Tensor => Parts::tensor(column, zeros(column.item_bytes())),
        _ => Parts::list(vec![0, 0], zeros(0)),
    };
    let indices = (column.kind == Kind::Sparse).then(|| zeros(0));
    Parts { indices, nulls: Some(NullBuffer::new_null(1)), ..parts }
}

impl Group {
    /// Takes shards that hold the values of `rows`, in that order, and writes any lists of rows.
    pub(crate) fn place(
        &mut self,
        folder: &Folder,
        shards: Vec<ShardEntry>,
        rows: &RowNumbers,
    ) -> Result<()> {
        let mut done = 0;
        for shard in shards {
            let at = match rows {
                RowNumbers::Range(rows) => RowsOf::From(rows.start + done),
                RowNumbers::List(all) => match &all[done as usize..][..shard.rows as usize] {
                    rows if rows.windows(2).all(|it| it[0] + 1 == it[1]) => RowsOf::From(rows[0]),
                    rows => {
                        let columns = [Self::list_column()];
                        let batch =
                            |rows| vec![Parts::tensor(&columns[0], Buffer::from_slice_ref(rows))];
                        let batches = rows.chunks(LIST_STEP).map(batch);
                        RowsOf::Listed(write_shard(folder, self.store, &columns, batches)?)
                    }
                },
            };
            done += shard.rows;
            self.shards.push(PlacedShard { shard, at });
        }
        Ok(())
    }

    /// Forgets the shards that are lost, so that their rows are null and can be computed again.
    /// Returns how many rows those are.
    pub(crate) fn discard(&mut self, is_lost: impl Fn(&ShardEntry) -> bool) -> u64 {
        let before = self.rows();
        self.shards.retain(|placed| !placed.entries().any(&is_lost));
        self.null.take_if(|null| is_lost(null));
        before - self.rows()
    }

    /// Gives it a null row if it needs one in a cache of `rows` rows, and takes it away if not.
    pub(super) fn fit(&mut self, folder: &Folder, rows: u64) -> Result<()> {
        if self.rows() >= rows {
            self.null = None;
        } else if self.null.is_none() {
            let batch = self.columns.iter().map(null_row).collect();
            self.null = Some(write_shard(folder, self.store, &self.columns, [batch])?);
        }
        Ok(())
    }
}

/// Drops the columns that `is_dropped` names, and each group that is left with none.
pub(crate) fn drop_columns(groups: &mut Vec<Group>, is_dropped: impl Fn(&str) -> bool) {
    groups.retain_mut(|group| {
        let names = group.live_columns().map(|(_, it)| &it.name).filter(|name| is_dropped(name));
        let names = Vec::from_iter(names.cloned());
        group.dropped.extend(names);
        group.live_columns().next().is_some()
    });
}
