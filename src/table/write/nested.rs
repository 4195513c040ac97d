//! What a sidecar says of the arrays of a nested column.

use crate::format::sidecar::Extents;
use crate::format::{ALIGNMENT, ArrayExtents, Tree};
use crate::schema::Node;
use crate::value::nested::arrays::Array;

/// A chunk's extents, but for the column's own parts. `place` is given each node with the lengths of
/// its validity, offsets and values, and says where those start.
pub(super) fn extents(
    tree: &Tree,
    array: &dyn arrow_array::Array,
    mut place: impl FnMut(&Node, [usize; 3]) -> Option<[usize; 3]>,
) -> Option<Extents> {
    let one = |(node, Array { len, buffers }): (&Node, Array)| {
        let lens = buffers.map(|buffer| buffer.len());
        let starts = place(node, lens)?;
        let [validity, offsets, values] = [0, 1, 2]
            .map(|at| if lens[at] == 0 { 0..0 } else { starts[at]..starts[at] + lens[at] });
        Some(ArrayExtents { len, validity, offsets, values, pages: 0..0 })
    };
    let arrays = tree.nodes.iter().zip(Array::tree(&tree.nodes, array)).map(one);
    let arrays: Box<[_]> = arrays.collect::<Option<_>>()?;
    Some(Extents { items: tree.items(&arrays), arrays, ..Extents::default() })
}

/// The starts of buffers of these lengths, if they are laid out from `end` on.
pub(super) fn lay_out(end: &mut usize, lens: [usize; 3]) -> [usize; 3] {
    lens.map(|len| std::mem::replace(end, (*end + len).next_multiple_of(ALIGNMENT)))
}
