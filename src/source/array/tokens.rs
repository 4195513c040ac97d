//! Raw token files: little-endian numbers with no header, or with llm.c's.

use std::io::{self, Read};

use super::elements::Array;
use super::{dense, megatron};
use crate::error::{Count, Error, Result};
use crate::schema::DType;
use crate::source::{
    Format, Input, OldIngest, Probe, Recipe, Request, Sink, SourceFile, Span, Survey, notes, paths,
};

const LLM_C_HEADER_BYTES: u64 = 1024;

pub(crate) struct Tokens;

/// The type and the number of tokens, from llm.c's header.
fn llm_c(head: &[u8]) -> Option<(DType, u64)> {
    let words = head.as_chunks().0.first_chunk::<3>()?.map(u32::from_le_bytes);
    match words {
        [20_240_520, 1, count] => Some((DType::U16, count.into())),
        [20_240_801, 7, count] => Some((DType::U32, count.into())),
        _ => None,
    }
}

/// The type that a Megatron index beside a file of raw tokens names.
fn indexed_dtype(file: &SourceFile) -> Option<DType> {
    megatron::stated_dtype(&file.sibling("idx")?)
}

/// Whether tokens of the type `stated` are surely other numbers when read as `given`. With only
/// another sign they mostly are the same.
fn is_misread(stated: DType, given: DType) -> bool {
    stated.size() != given.size() || given.is_float()
}

fn header(request: &Request<'_>, file: &SourceFile, input: &mut Input) -> Result<Array> {
    let (options, like) = (request.options, request.like_column("data"));
    let (mut head, unreadable) = (Vec::new(), |error| file.unreadable(error));
    input.by_ref().take(12).read_to_end(&mut head).map_err(unreadable)?;
    let given = options.dtype.or(like.map(|it| it.dtype));
    if let Some(stated) = indexed_dtype(file).filter(|_| llm_c(&head).is_none())
        && given.is_none_or(|given| is_misread(stated, given))
    {
        return Err(Error::usage(format!(
            "the .idx file beside {} says that its tokens are {stated}; give --dtype {stated}, or ingest the .idx file with no --format to have its documents as rows",
            file.path.display()
        )));
    }
    let (dtype, bytes, offset) = match (llm_c(&head), given) {
        (Some((dtype, count)), _) => (dtype, count * dtype.size() as u64, LLM_C_HEADER_BYTES),
        _ if head.starts_with(super::numpy::MAGIC) => {
            return Err(file
                .at()
                .error("it is a .npy file, whose header is no tokens; leave out --format"));
        }
        (None, Some(dtype)) if input.is_compressed() => {
            let mut bytes = head.len() as u64;
            while let count @ 1.. =
                io::copy(&mut input.take(1 << 24), &mut io::sink()).map_err(unreadable)?
            {
                bytes += request.advance(0).map(|()| count)?;
            }
            (dtype, bytes, 0)
        }
        (None, Some(dtype)) => (dtype, file.size, 0),
        (None, None) => {
            return Err(Error::usage(
                "raw tokens do not say their type; give --dtype, such as u16 or u32",
            ));
        }
    };
    let shape = options.shape.clone().or(like.map(|like| like.shape.clone())).unwrap_or_default();
    let mut array = Array::new(dtype, 0, shape, offset);
    let row_bytes = array.row_bytes().max(1) as u64;
    if bytes % row_bytes != 0 {
        let bytes = Count(bytes, "byte");
        let are = bytes.agree("is", "are");
        let problem = match &array.shape[..] {
            [] => format!("its {bytes} {are} no whole number of {dtype}; check --dtype"),
            shape => format!(
                "its {bytes} {are} no whole number of rows of {dtype}{shape:?}; leave out --shape, and cut windows on loading"
            ),
        };
        return Err(file.at().error(problem));
    }
    array.rows = bytes / row_bytes;
    Ok(array)
}

impl Format for Tokens {
    fn options(&self) -> &'static [&'static str] {
        &["dtype", "shape"]
    }

    fn recognises(&self, probe: &Probe) -> bool {
        llm_c(&probe.head).is_some()
    }

    /// Any bytes can be read as tokens, so the usual companion files are excluded by extension.
    fn wants(&self, file: &SourceFile) -> bool {
        let name = file.name();
        let is_companion = ["idx", "pkl", "csv", "model"].contains(&notes::split_name(&name).1);
        !(is_companion || notes::may_be_note(&name) || notes::is_figure(&name))
    }

    fn correction(&self, old: &OldIngest<'_>) -> Option<&'static str> {
        let given = old.columns.iter().find(|column| column.name == "data")?.dtype;
        let mut stated = old.files.iter().filter(|file| self.takes(file)).filter_map(indexed_dtype);
        stated
            .any(|it| is_misread(it, given))
            .then_some("read its tokens as another type than their .idx file names")
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        paths::refuse_folder_of_splits(request.files)?;
        let mut survey = dense::survey(request, |file, input| header(request, file, input))?;
        let (given, stated) = (survey.columns[0].dtype, indexed_dtype(&request.files[0]));
        survey.warnings.extend(stated.filter(|&stated| stated != given).map(|stated| {
            format!("the tokens were read as {given}, but their .idx file says {stated}; give --dtype {stated}")
        }));
        Ok(survey)
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        dense::read(recipe, span, sink)
    }
}
