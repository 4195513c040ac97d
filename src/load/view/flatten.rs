//! Adding a view to the graph of origins, so that views of views stay shallow.
//!
//! A range or a list merges with the renumbering below it. Joins that are nested become a rope: an
//! AVL tree of pairs, which is cut and joined in logarithmic time and shares its branches.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use crate::error::Result;
use crate::load::origins::{Origin, Origins, RowMap, Rule};
use crate::progress;
use crate::table::Locator;

/// Up to this nesting a join is one node, which finds a row's part in one step.
const MAX_FLAT_JOINS: u32 = 3;

/// An entry in a list of rows, which is `u32` wherever that can hold the parent's row count.
pub(super) trait RowNumber: Pod + Ord + Into<u64> + TryFrom<u64> + Send + Sync {
    fn of(row: u64) -> Self;
}

impl RowNumber for u32 {
    fn of(row: u64) -> Self {
        row as u32
    }
}

impl RowNumber for u64 {
    fn of(row: u64) -> Self {
        row
    }
}

impl<T: RowNumber> RowMap for Vec<T> {
    fn get(&self, row: u64) -> u64 {
        self[row as usize].into()
    }
}

impl Origins {
    /// Consecutive rows, which are in range.
    pub(super) fn range(&self, Range { start, end }: Range<u64>) -> Self {
        if end - start == self.rows {
            return self.clone();
        }
        if start < end && self.height() > 0 {
            let [left, right] = self.halves();
            let middle = left.rows;
            return if end <= middle {
                left.range(start..end)
            } else if start >= middle {
                right.range(start - middle..end - middle)
            } else {
                join(left.range(start..middle), right.range(0..end - middle))
            };
        }
        match self.only() {
            Some(Origin { rule: Rule::Mapped { offset, map }, parents, .. }) => {
                self.same_columns_of(&parents[0]).mapped(offset + start, map.clone(), end - start)
            }
            _ => self.mapped(start, None, end - start),
        }
    }

    /// These rows, which are in range.
    pub(super) fn listed<T: RowNumber>(&self, mut rows: Vec<T>) -> Result<Self> {
        let (count, mut parent) = (rows.len() as u64, self.clone());
        if let Some(Origin { rule: Rule::Mapped { offset, map }, parents, .. }) = self.only()
            && T::try_from(parents[0].rows).is_ok()
        {
            progress::in_chunks(&mut rows, |rows| {
                for row in rows {
                    let shifted = offset + (*row).into();
                    *row = T::of(map.as_ref().map_or(shifted, |map| map.get(shifted)));
                }
            })?;
            parent = self.same_columns_of(&parents[0]);
        }
        Ok(parent.mapped(0, Some(Arc::new(rows)), count))
    }

    /// `rows` rows, of which row `i` is `map(offset + i)`.
    pub(super) fn mapped(&self, offset: u64, map: Option<Arc<dyn RowMap>>, rows: u64) -> Self {
        Self::new(Rule::Mapped { offset, map }, vec![self.clone()], rows, self.columns.len())
    }

    /// The rows of all `parts`, of which there is at least one.
    pub(super) fn concat(mut parts: Vec<Self>) -> Self {
        let first = parts[0].clone();
        parts.retain(|part| part.rows > 0);
        if parts.len() > 1 && parts.iter().all(|part| part.joins() < MAX_FLAT_JOINS) {
            return joined(parts, 0);
        }
        // Choosing columns could turn a part of several origins into a branch of another height.
        let leaf = |part: Self| match part.only() {
            Some(_) => part,
            None => part.mapped(0, None, part.rows),
        };
        parts.into_iter().map(leaf).reduce(join).unwrap_or(first)
    }

    /// The columns of a parent of [`Self::only`] that these columns stand for.
    fn same_columns_of(&self, parent: &Self) -> Self {
        let numbers = self.columns.iter().map(|column| column.1);
        if numbers.clone().eq(0..parent.columns.len()) {
            return parent.clone();
        }
        parent.select(numbers)
    }

    fn height(&self) -> u32 {
        match self.only() {
            Some(Origin { rule: Rule::Joined { height, .. }, .. }) => *height,
            _ => 0,
        }
    }

    /// The two sides of a rope's branch, which is what has a height.
    fn halves(&self) -> [Self; 2] {
        [0, 1].map(|side| self.same_columns_of(&self.columns[0].0.parents[side]))
    }
}

fn joined(parts: Vec<Origins>, height: u32) -> Origins {
    let starts = Locator::new(parts.iter().map(|part| part.rows));
    let (rows, columns) = (starts.total(), parts[0].columns.len());
    Origins::new(Rule::Joined { starts, height, tables: Default::default() }, parts, rows, columns)
}

fn pair(left: Origins, right: Origins) -> Origins {
    let height = 1 + left.height().max(right.height());
    joined(vec![left, right], height)
}

/// Joins two ropes. It recurses as deep as they are high, which 2^53 rows keep below 80.
fn join(left: Origins, right: Origins) -> Origins {
    if left.height() > right.height() + 1 {
        let [outer, inner] = left.halves();
        balanced(outer, join(inner, right))
    } else if right.height() > left.height() + 1 {
        let [inner, outer] = right.halves();
        balanced(join(left, inner), outer)
    } else {
        pair(left, right)
    }
}

/// Pairs two ropes whose heights differ by at most 2, with a rotation if they differ by that.
fn balanced(left: Origins, right: Origins) -> Origins {
    if left.height() > right.height() + 1 {
        let [outer, inner] = left.halves();
        if outer.height() >= inner.height() {
            return pair(outer, pair(inner, right));
        }
        let [first, second] = inner.halves();
        pair(pair(outer, first), pair(second, right))
    } else if right.height() > left.height() + 1 {
        let [inner, outer] = right.halves();
        if outer.height() >= inner.height() {
            return pair(pair(left, inner), outer);
        }
        let [first, second] = inner.halves();
        pair(pair(left, first), pair(second, outer))
    } else {
        pair(left, right)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Purpose, Stream};

    /// Stands for a table.
    fn leaf(rows: u64) -> Origins {
        Origins::new(Rule::Mapped { offset: 0, map: None }, Vec::new(), rows, 1)
    }

    /// The most nodes on a path.
    fn depth(origins: &Origins) -> u32 {
        1 + origins.columns[0].0.parents.iter().map(depth).max().unwrap_or(0)
    }

    #[test]
    fn stacked_ranges_lists_and_joins_stay_shallow() -> Result<()> {
        let table = joined(vec![leaf(3000), leaf(3000)], 0);
        let mut random = Stream::new(Purpose::Split, &[]);
        let [mut listed, mut grown, mut thinned] = [0; 3].map(|_| table.clone());
        for _ in 0..1000 {
            listed = listed.range(0..5).listed(vec![4u32, 0, 1, 3, 2, 2])?;
            grown = Origins::concat(vec![table.range(0..1), grown, table.range(1..3)]);
            let (gone, rows) = (random.below(thinned.rows), thinned.rows);
            thinned = Origins::concat(vec![thinned.range(0..gone), thinned.range(gone + 1..rows)]);
        }
        assert_eq!([listed.rows, grown.rows, thinned.rows], [6, 9000, 5000]);
        assert_eq!(depth(&listed), 3);
        assert!(depth(&grown) < 24 && depth(&thinned) < 24);
        Ok(())
    }
}
