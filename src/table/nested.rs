//! Gathering the rows of a nested column.
//!
//! A row's entries are one run in each array of the column's tree. So the arrays are read from the
//! root down, each for many rows at once, and its offsets say which runs its child is asked for.

use std::ops::Range;

use super::advice::Advice;
use super::chunks::{Ranges, Wanted};
use super::reader::Table;
use super::scratch::Scratch;
use super::shard::Place;
use crate::cpu::prefetch_line;
use crate::error::Result;
use crate::format::sidecar::Part;
use crate::format::{ArrayExtents, Tree};
use crate::schema::Node;
use crate::value::nested::{Buffers, NestedBuilder};
use crate::{memory, progress};

/// Rows are read together until they have this many runs.
const TILE_RUNS: usize = 1 << 13;
/// Or until they lie in this many row groups, which must stay decoded while each array is read.
const TILE_GROUPS: usize = 8;

const BAD_OFFSETS: &str = "its offsets do not rise within the arrays that they count";

impl<'a> Place<'a> {
    /// How this shard stores a column, which is nested.
    pub(super) fn tree(&self, column: usize) -> &'a Tree {
        self.shard.head.trees[column].as_ref().expect("a sidecar has each nested column's tree")
    }

    fn array(&self, column: usize, node: usize) -> &'a ArrayExtents {
        &self.extents(column).arrays[node]
    }

    /// What lies between two offsets of a node, if they rise and stay within what they count.
    fn between(
        &self,
        column: usize,
        at: usize,
        node: &Node,
        span: Range<usize>,
    ) -> Result<Range<usize>> {
        let most = match node.is_leaf() {
            true => self.array(column, at).values.len(),
            false => self.array(column, at + 1).len,
        };
        if span.start <= span.end && span.end <= most {
            return Ok(span);
        }
        Err(self.damaged_chunk(column, BAD_OFFSETS))
    }

    /// Takes advice on some rows of this chunk of a nested column, whose buffers are read in place.
    pub(super) fn advise_nested(
        &self,
        column: usize,
        rows: Range<usize>,
        advice: Advice<'_>,
    ) -> Result<()> {
        let mut inner: Vec<Range<usize>> = Vec::new();
        for (at, node) in self.tree(column).nodes.iter().enumerate() {
            let (array, mut span) =
                (self.array(column, at), node.parent.map_or(&rows, |it| &inner[it]).clone());
            let [validity, offsets, mut values] = array.locate(node, &span);
            if !offsets.is_empty() {
                self.advise(column, Part::Values, offsets.clone(), advice.for_offsets())?;
                let size = node.offset_bytes();
                let read = |start: usize| {
                    let offsets = self.share(column, Part::Values, start..start + size)?;
                    Result::<_>::Ok(
                        Buffers { offsets: &offsets, ..Buffers::default() }.offset(node, 0),
                    )
                };
                span = self.between(
                    column,
                    at,
                    node,
                    read(offsets.start)?..read(offsets.end - size)?,
                )?;
            }
            if node.holds_strings() && !offsets.is_empty() {
                values = array.locate_strings(&span);
            }
            for bytes in [validity, offsets, values] {
                self.advise(column, Part::Values, bytes, advice)?;
            }
            inner.push(span);
        }
        Ok(())
    }
}

/// Some rows of shards that store a column alike.
struct Tile<'t, 'a> {
    table: &'t Table,
    column: usize,
    nodes: &'a [Node],
    places: Vec<Place<'a>>,
    /// Each row's place in the batch.
    slots: &'t [usize],
}

impl<'a> Tile<'_, 'a> {
    /// The run of each array for the first row, then for the second, and so on; and each row's
    /// number of items. Unless they are `whole`, the runs have only their offsets.
    fn runs(&self, whole: bool, scratch: &'a Scratch) -> Result<(Vec<Buffers<'a>>, Vec<usize>)> {
        let Self { table, column, nodes, ref places, .. } = *self;
        let (width, count) = (nodes.len(), places.len());
        let (mut runs, mut items) = (vec![Buffers::default(); width * count], vec![0; count]);
        // The entries of each array's children, or else the bytes of its strings, row by row.
        let mut inner: Vec<Range<usize>> = Vec::with_capacity(width * count);
        let mut wanted = [(); 3].map(|()| Vec::with_capacity(count));
        let fetch = |items: &[Range<usize>]| -> Result<Vec<&'a [u8]>> {
            if items.iter().all(Range::is_empty) {
                return Ok(Vec::new());
            }
            let ranges = Ranges::Items { items, size: 1 };
            let wanted = Wanted { column, part: Part::Values, places, ranges };
            let cells = table.chunks.fetch(wanted, scratch)?;
            // The rows are far apart, so their cache misses are made to overlap.
            cells.iter().for_each(|cell| prefetch_line(cell.as_ptr()));
            Ok(cells)
        };
        for (at, node) in nodes.iter().enumerate() {
            wanted.iter_mut().for_each(Vec::clear);
            for (row, place) in places.iter().enumerate() {
                let own = place.row as usize..place.row as usize + 1;
                let entries = node.parent.map_or(own, |parent| inner[parent * count + row].clone());
                let bytes = place.array(column, at).locate(node, &entries);
                wanted.iter_mut().zip(bytes).for_each(|(wanted, bytes)| wanted.push(bytes));
                runs[row * width + at].first = entries.start;
                items[row] += node.items(entries.len(), 0);
                inner.push(entries);
            }
            for (row, offsets) in
                fetch(&wanted[1])?.into_iter().enumerate().filter(|it| !it.1.is_empty())
            {
                let (run, span) = (&mut runs[row * width + at], &mut inner[at * count + row]);
                run.offsets = offsets;
                let (place, offset) = (&places[row], |entry| run.offset(node, entry));
                if !(span.start..=span.end).map(offset).is_sorted() {
                    return Err(place.damaged_chunk(column, BAD_OFFSETS));
                }
                *span = place.between(column, at, node, offset(span.start)..offset(span.end))?;
                if node.holds_strings() {
                    wanted[2][row] = place.array(column, at).locate_strings(span);
                    items[row] += span.len();
                }
            }
            if whole {
                let [validity, values] = [fetch(&wanted[0])?, fetch(&wanted[2])?];
                runs[at..]
                    .iter_mut()
                    .step_by(width)
                    .zip(validity)
                    .for_each(|(run, it)| run.validity = it);
                runs[at..]
                    .iter_mut()
                    .step_by(width)
                    .zip(values)
                    .for_each(|(run, it)| run.values = it);
            }
        }
        Ok((runs, items))
    }
}

impl Table {
    /// Calls `visit` with tiles that have all the places between them.
    fn for_each_tile<'a>(
        &self,
        column: usize,
        places: &[Place<'a>],
        mut visit: impl FnMut(Tile<'_, 'a>) -> Result<()>,
    ) -> Result<()> {
        let is_decoded = self.memory_use().decoded_together.is_some();
        let chunk = |&slot: &usize| (places[slot].base, places[slot].chunk);
        let mut slots = Vec::from_iter(0..places.len());
        slots.sort_by_key(chunk);
        let tree = |&slot: &usize| places[slot].tree(column);
        for mut rest in slots.chunk_by(|a, b| tree(a).key == tree(b).key) {
            let nodes = &tree(&rest[0]).nodes[..];
            while !rest.is_empty() {
                let mut slots = &rest[..rest.len().min(TILE_RUNS.div_ceil(nodes.len()))];
                if is_decoded {
                    let groups = slots.chunk_by(|a, b| chunk(a) == chunk(b)).take(TILE_GROUPS);
                    slots = &slots[..groups.map(<[_]>::len).sum()];
                }
                let places = slots.iter().map(|&slot| places[slot]).collect();
                visit(Tile { table: self, column, nodes, places, slots })?;
                rest = &rest[slots.len()..];
                progress::check()?;
            }
        }
        Ok(())
    }

    /// The encoding of the row at each place, in a nested column.
    pub(super) fn nested_cells<'a>(
        &self,
        column: usize,
        places: &[Place<'a>],
        scratch: &'a Scratch,
    ) -> Result<Vec<&'a [u8]>> {
        let (mut cells, mut encoded) = (vec![&[][..]; places.len()], 0);
        self.for_each_tile(column, places, |tile| {
            let (runs, items) = tile.runs(true, scratch)?;
            let mut rows = runs.chunks(tile.nodes.len()).peekable();
            let room = NestedBuilder::room_for(items.iter().sum());
            // The caller copies all the rows once more, so the earlier tiles' count too.
            memory::require((encoded + room) as u64, "some nested rows", "ask for fewer rows")?;
            let mut builder = NestedBuilder::with_capacity(tile.places.len(), room);
            for place in &tile.places {
                let arrays = rows.next().unwrap_or_default();
                rows.peek().into_iter().flat_map(|next| *next).for_each(Buffers::prefetch);
                let added = builder.push_row(tile.nodes, arrays, place.row as usize);
                added.map_err(|problem| place.damaged_chunk(column, problem))?;
            }
            let (bytes, offsets) = builder.into_rows();
            let bytes = scratch.keep_bytes(bytes);
            encoded += bytes.len();
            for (&slot, ends) in tile.slots.iter().zip(offsets.windows(2)) {
                cells[slot] = &bytes[ends[0] as usize..ends[1] as usize];
            }
            Ok(())
        })?;
        Ok(cells)
    }

    /// The number of items of the row at each place, in a nested column. It reads only offsets.
    pub(super) fn nested_sizes<'a>(
        &self,
        column: usize,
        places: &[Place<'a>],
        scratch: &'a Scratch,
    ) -> Result<Vec<u64>> {
        let mut sizes = vec![0; places.len()];
        self.for_each_tile(column, places, |tile| {
            let (_, items) = tile.runs(false, scratch)?;
            tile.slots.iter().zip(items).for_each(|(&slot, items)| sizes[slot] = items as u64);
            Ok(())
        })?;
        Ok(sizes)
    }
}
