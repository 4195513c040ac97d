//! An iterator of batches that knows their size.

use std::iter::{Map, Take, Zip};

use crate::{Batches, Loader};

/// An iterator of batches whose count and size can be asked for without reading any.
///
/// `zip`, `take` and `map` keep both. Folding and visiting are [`Iterator`]'s own.
#[derive(Clone, Debug)]
#[must_use]
pub struct Stream<I> {
    batches: I,
    batch_size: Option<usize>,
}

impl<I: Iterator> Stream<I> {
    /// A stream over a list, or over any other iterator.
    pub fn new(batches: impl IntoIterator<IntoIter = I>) -> Self {
        Self { batches: batches.into_iter(), batch_size: None }
    }

    /// Says how many rows a batch has.
    pub fn with_batch_size(self, batch_size: usize) -> Self {
        Self { batch_size: Some(batch_size), ..self }
    }

    /// The rows in a batch, if that is known.
    pub fn batch_size(&self) -> Option<usize> {
        self.batch_size
    }

    /// The number of batches left, unless there is no end to them.
    pub fn batches(&self) -> Option<usize> {
        self.batches.size_hint().1
    }

    /// Pairs of batches, until the shorter stream ends. Sizes that differ leave it unknown.
    pub fn zip<J: Iterator>(self, other: Stream<J>) -> Stream<Zip<I, J>> {
        let differ =
            self.batch_size.zip(other.batch_size).is_some_and(|(ours, theirs)| ours != theirs);
        let batch_size = self.batch_size.or(other.batch_size).filter(|_| !differ);
        Stream { batches: self.batches.zip(other.batches), batch_size }
    }

    /// At most the first `count` batches.
    pub fn take(self, count: usize) -> Stream<Take<I>> {
        Stream { batches: self.batches.take(count), batch_size: self.batch_size }
    }

    /// What `change` makes of each batch.
    pub fn map<T, F: FnMut(I::Item) -> T>(self, change: F) -> Stream<Map<I, F>> {
        Stream { batches: self.batches.map(change), batch_size: self.batch_size }
    }
}

impl From<&Loader> for Stream<Batches> {
    fn from(loader: &Loader) -> Self {
        Self { batches: loader.iter(), batch_size: Some(loader.batch_size()).filter(|&it| it > 0) }
    }
}

impl<I: Iterator> Iterator for Stream<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.batches.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.batches.size_hint()
    }
}
