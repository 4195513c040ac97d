//! IDX, the format of MNIST and its relatives.

use std::io::Read;

use super::dense;
use super::elements::Array;
use crate::error::Result;
use crate::schema::DType;
use crate::source::{Format, Input, Probe, Recipe, Request, Sink, SourceFile, Span, Survey};

pub(crate) struct Idx;

/// The element type and the number of axes, from a file's first four bytes.
fn magic(head: &[u8]) -> Option<(DType, usize)> {
    let &[0, 0, code, axes @ 1..=17, ..] = head else { return None };
    let dtype = match code {
        0x08 => DType::U8,
        0x09 => DType::I8,
        0x0b => DType::I16,
        0x0c => DType::I32,
        0x0d => DType::F32,
        0x0e => DType::F64,
        _ => return None,
    };
    Some((dtype, axes.into()))
}

fn header(file: &SourceFile, input: &mut Input) -> Result<Array> {
    let mut word = || {
        let mut bytes = [0; 4];
        input.read_exact(&mut bytes).map(|()| bytes).map_err(|error| file.unreadable(error))
    };
    let first = word()?;
    let (dtype, axes) = magic(&first).ok_or_else(|| {
        file.at().error(format!("it is not IDX: it begins with the bytes {first:02x?}"))
    })?;
    let rows = u32::from_be_bytes(word()?).into();
    let shape =
        (1..axes).map(|_| Ok(u32::from_be_bytes(word()?) as usize)).collect::<Result<_>>()?;
    Ok(Array {
        big_endian: dtype.size() > 1,
        ..Array::new(dtype, rows, shape, 4 + 4 * axes as u64)
    })
}

impl Format for Idx {
    fn options(&self) -> &'static [&'static str] {
        dense::OPTIONS
    }

    fn recognises(&self, probe: &Probe) -> bool {
        magic(&probe.head).is_some()
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        dense::survey(request, header)
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        dense::read(recipe, span, sink)
    }
}
