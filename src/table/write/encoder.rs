//! What a store kind does to write a shard.

use std::io;

use arrow_array::RecordBatch;

use super::hashed::HashedFile;
use crate::format::sidecar::Chunk;

/// Writes one shard file of one store kind.
pub(super) trait Encoder {
    /// Adds a batch of at least one row, as a chunk.
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()>;
    fn finish(self: Box<Self>) -> io::Result<(HashedFile, Vec<Chunk>)>;
}
