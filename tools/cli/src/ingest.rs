//! `rowmap ingest`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use rowmap::{
    Count, DType, Error, Ingest, IngestOptions, Layout, OnError, Quote, StoreKind, TextRow,
};

use crate::help::examples;
use crate::output::{self, Failure, Result, Style};
use crate::values::{dimension, size};

const LABELS: &str = "Labels";
const TABLES: &str = "Fields of a table";
const CATEGORIES: &str = "Categories";
const TEXT: &str = "CSV and text";
const LIBSVM: &str = "LibSVM";
const ARRAYS: &str = "Arrays";
const IMAGES: &str = "Images";
const CACHE: &str = "The cache";

/// Turn files into a cache, unless it is already fresh
///
/// It finds the format, the header and the types by itself, and prints what it chose. A flag
/// overrides each choice, and one that does not apply to the format is an error.
///
/// A FIELD is a name or an index, where 0 is the first and -1 the last. FIELDS are separated by
/// commas, and may be ranges of indices, such as 14-39.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("A table with a field of labels", "rowmap ingest train.csv --label species -o train.rowmap"),
    (
        "Its test split, with the same classes and types",
        "rowmap ingest test.csv --label species --like train.rowmap -o test.rowmap",
    ),
    ("Images, in a folder for each class", "rowmap ingest photos/ -o photos.rowmap"),
    (
        "Images, and a table that gives each one's label",
        "rowmap ingest dogs/ --labels dogs.csv --on id --label breed -o dogs.rowmap",
    ),
]))]
pub(crate) struct Args {
    /// Files, folders, archives, patterns or caches, by path or URL
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The cache's folder or URL
    #[arg(short, long, value_name = "CACHE")]
    output: PathBuf,
    /// The sources' format [default: recognised]
    ///
    /// One of idx, npy, npz, csv, libsvm, arff, text, parquet, arrow, jsonl, cifar10, cifar100,
    /// tokens, megatron, images, lst, recordio, webdataset, tfrecord and cache.
    #[arg(long)]
    format: Option<String>,
    /// Reuse its classes and types, as a test split needs
    ///
    /// Its width and index base are reused too.
    #[arg(long, value_name = "CACHE")]
    like: Option<PathBuf>,
    /// On a bad row: fail or skip
    #[arg(long, value_name = "ACTION", default_value_t)]
    on_error: OnError,
    /// Read this tag, where the source is one cache
    #[arg(long, value_name = "NAME")]
    tag: Option<String>,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    style: Style,

    /// The field that holds the label
    ///
    /// With --labels, it is a field of that table.
    #[arg(long, value_name = "FIELD", allow_negative_numbers = true, help_heading = LABELS)]
    label: Option<String>,
    /// A second source that holds the labels
    ///
    /// A table is joined to images by their names, or else row for row. It may also be COCO's
    /// annotations.
    #[arg(long, value_name = "FILE", help_heading = LABELS)]
    labels: Option<PathBuf>,
    /// The field of --labels that names each image
    ///
    /// By default it is one whose values are the files' names or stems.
    #[arg(long, value_name = "FIELD", allow_negative_numbers = true, help_heading = LABELS)]
    on: Option<String>,
    /// The shape of a label
    #[arg(long, value_name = "SHAPE", value_delimiter = ',', value_parser = dimension)]
    #[arg(help_heading = LABELS)]
    label_shape: Option<Vec<usize>>,
    /// The classes' names, one a line, in order of id
    #[arg(long, value_name = "FILE", help_heading = LABELS)]
    classes: Option<PathBuf>,

    /// Keep these as columns of their own
    ///
    /// They may be of mixed types, or name a Hive partition, such as year in year=2020/.
    #[arg(value_name = "FIELDS", value_delimiter = ',', allow_negative_numbers = true)]
    #[arg(long, help_heading = TABLES)]
    keep: Vec<String>,
    /// Leave these out
    #[arg(value_name = "FIELDS", value_delimiter = ',', allow_negative_numbers = true)]
    #[arg(long, help_heading = TABLES)]
    drop: Vec<String>,
    /// Pack a typed table's numeric scalars into one tensor
    #[arg(long, help_heading = TABLES)]
    pack: bool,
    /// Store the files that this field names in its place
    #[arg(long, value_name = "FIELD", allow_negative_numbers = true, help_heading = TABLES)]
    files: Option<String>,
    /// Where the paths of --files or of a .lst file start
    ///
    /// By default they start at the table's folder.
    #[arg(long, value_name = "DIR", help_heading = TABLES)]
    root: Option<PathBuf>,

    /// Turn these into class ids
    #[arg(value_name = "FIELDS", value_delimiter = ',', allow_negative_numbers = true)]
    #[arg(long, help_heading = CATEGORIES)]
    categorical: Vec<String>,
    /// Pack the ids into an i32 tensor of this name
    ///
    /// The id 0 is then for a value that is missing, rare or unseen.
    #[arg(long, value_name = "NAME", help_heading = CATEGORIES)]
    pack_categorical: Option<String>,
    /// Give id 0 to values seen fewer than N times
    #[arg(long, value_name = "N", help_heading = CATEGORIES)]
    min_count: Option<u32>,
    /// Hash values to the ids 1 to N
    ///
    /// No vocabulary is kept.
    #[arg(long, value_name = "N", help_heading = CATEGORIES)]
    hash: Option<u32>,

    /// Whether the first row names the fields
    #[arg(value_name = "yes|no", value_parser = BoolishValueParser::new())]
    #[arg(long, hide_possible_values = true, help_heading = TEXT)]
    header: Option<bool>,
    /// One or more characters, "tab" or "space"
    ///
    /// "space" stands for any run of spaces and tabs.
    #[arg(long, value_name = "TEXT", help_heading = TEXT)]
    delimiter: Option<String>,
    /// With none, quotes are text [default: double]
    #[arg(long, value_name = "double|none", help_heading = TEXT)]
    quote: Option<Quote>,
    /// The decimal mark: . or ,
    #[arg(long, value_name = "MARK", help_heading = TEXT)]
    decimal: Option<char>,
    /// Lines above the header or the first row
    #[arg(long, value_name = "N", help_heading = TEXT)]
    skip_rows: Option<u64>,
    /// How a missing value is spelt; repeat for several
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = TEXT)]
    na: Option<Vec<String>>,
    /// The text's encoding, such as latin1
    #[arg(long, value_name = "NAME", help_heading = TEXT)]
    encoding: Option<String>,
    /// A row of --format text: line, paragraph or file
    ///
    /// By default it is a line.
    #[arg(long, value_name = "UNIT", help_heading = TEXT)]
    row: Option<TextRow>,

    /// The number of the first feature
    #[arg(value_name = "0|1", value_parser = clap::value_parser!(u8).range(0..=1))]
    #[arg(long, help_heading = LIBSVM)]
    index_base: Option<u8>,
    /// The number of features
    #[arg(long, value_name = "N", help_heading = LIBSVM)]
    width: Option<usize>,
    /// Sort indices that are out of order
    #[arg(long, help_heading = LIBSVM)]
    sort_indices: bool,

    /// The shape of a row, such as 3,32,32
    #[arg(long, value_delimiter = ',', value_parser = dimension, help_heading = ARRAYS)]
    shape: Option<Vec<usize>>,
    /// The type of its elements, such as u8 or f32
    ///
    /// One of bool, u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32 and f64.
    #[arg(long, help_heading = ARRAYS)]
    dtype: Option<DType>,
    /// The axes of an image: chw or hwc
    #[arg(long, help_heading = ARRAYS)]
    layout: Option<Layout>,
    /// Swap each row's height and width, as EMNIST needs
    #[arg(long, help_heading = ARRAYS)]
    transpose: bool,

    /// Store pixels, not files; with --shape, as one tensor
    #[arg(long, help_heading = IMAGES)]
    decode: bool,
    /// Shrink each image's shorter side to this
    ///
    /// Without --decode, a shrunk image is encoded again.
    #[arg(long, value_name = "N", help_heading = IMAGES)]
    resize: Option<u32>,
    /// Turn images upright by their EXIF tag [default: yes]
    #[arg(value_name = "yes|no", value_parser = BoolishValueParser::new())]
    #[arg(long, hide_possible_values = true, help_heading = IMAGES)]
    exif: Option<bool>,
    /// A folder with a mask for each image, under its name
    #[arg(long, value_name = "DIR", help_heading = IMAGES)]
    masks: Option<PathBuf>,

    /// Add the rows to those that the cache has
    #[arg(long, help_heading = CACHE)]
    append: bool,
    /// arrow (aligned, the default) or parquet (compressed)
    #[arg(long, help_heading = CACHE)]
    store: Option<StoreKind>,
    /// About the most that a shard holds, such as 64MiB
    ///
    /// By default it is 16MiB to 256MiB, by the sources' size.
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = CACHE)]
    shard_size: Option<u64>,
}

/// `--labels` is easily given for `--label`.
fn with_advice(error: Error, labels: Option<&Path>) -> Failure {
    let field = labels.filter(|it| it.extension().is_none() && !rowmap::is_url(it));
    match (&error, field) {
        (Error::Io { path, source, .. }, Some(field))
            if source.kind() == ErrorKind::NotFound && path.ends_with(field) =>
        {
            Failure::Data(format!("{error}; --labels takes a file, and --label a field"))
        }
        _ => error.into(),
    }
}

pub(crate) fn run(args: Args) -> Result {
    let mut options = IngestOptions::default();
    macro_rules! copy_options {
        ($($name:ident),*) => { $(options.$name = args.$name;)* };
    }
    copy_options!(format, labels, shape, label_shape, dtype, layout, transpose, like, on_error);
    copy_options!(label, keep, drop, categorical, pack, header, quote, decimal, skip_rows, na);
    copy_options!(encoding, index_base, width, sort_indices, decode, resize, exif, root);
    copy_options!(on, files, masks, classes, pack_categorical, min_count, hash);
    copy_options!(row, store, shard_size, append, threads);
    if let Some(text) = &args.delimiter {
        options = options.delimiter_text(text);
    }

    let job = || match (&args.tag, &args.sources[..]) {
        (None, sources) => Ingest::plan(sources, &args.output, &options)?.commit(),
        (Some(tag), [source]) => rowmap::ingest_tag(source, tag, &args.output, &options),
        _ => Err(Error::usage("--tag takes one cache as the source; add each other with --append")),
    };
    let done = crate::run_job(&options.progress, || Ok(job()))?
        .map_err(|error| with_advice(error, options.labels.as_deref()))?;
    output::warn(&done.warnings);
    if done.fresh {
        output::note("the cache is fresh, so nothing was written");
    } else if done.parts_reused > 0 {
        output::note(format!(
            "wrote {}, and found {} finished",
            Count(done.parts_written, "part"),
            done.parts_reused
        ));
    }
    let mut info = done.dataset.info()?;
    if !args.style.json && !done.fresh {
        // They have just been shown.
        info.ingests.iter_mut().for_each(|ingest| ingest.warnings.clear());
    }
    args.style.report(&info)
}
