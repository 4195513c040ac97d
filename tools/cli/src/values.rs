//! Parsers of flags' values, for the types whose own errors do not say what to give.

use bytesize::ByteSize;

/// A number of bytes.
pub(crate) fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().map(|size| size.as_u64());
    size.map_err(|_| "give a number of bytes, or a size such as 64MiB or 1GB")
}

/// One number of a shape.
pub(crate) fn dimension(text: &str) -> Result<usize, &'static str> {
    text.parse().map_err(|_| "give whole numbers with commas between, such as 3,32,32")
}
