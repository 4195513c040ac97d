//! NumPy's .npy files.

use super::dense;
use super::elements::Array;
use super::npz::Npz;
use super::numpy::{MAGIC, header};
use crate::error::Result;
use crate::source::table::Typed;
use crate::source::{Format, Probe, Recipe, Request, Sink, Span, Survey};

pub(crate) struct Npy;

impl Format for Npy {
    fn options(&self) -> &'static [&'static str] {
        dense::OPTIONS
    }

    fn recognises(&self, probe: &Probe) -> bool {
        probe.head.starts_with(MAGIC)
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        let first = &request.files[0];
        if header(first, &first.at(), &mut first.open()?)?.is_string {
            return Typed(&Npz).survey(request);
        }
        dense::survey(request, |file, input| match header(file, &file.at(), input)? {
            Array { is_string: true, .. } => {
                Err(file.at().error("it holds strings; if they are labels, give it to --labels"))
            }
            array => Ok(array),
        })
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        // An array of strings was surveyed as a table, and only tables have settings.
        match recipe.settings.is_null() {
            true => dense::read(recipe, span, sink),
            false => Typed(&Npz).read(recipe, span, sink),
        }
    }
}
