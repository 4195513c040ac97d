//! `rowmap ingest`.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use rowmap::{
    Count, DType, Error, Ingest, IngestOptions, Layout, OnError, Quote, StoreKind, TextRow,
};

use crate::output::{self, Result, Style};

const TABLES: &str =
    "Fields of a table (by name, or by index; -1 is the last, and a list takes ranges: 14-39)";
const TEXT: &str = "Text";
const IMAGES: &str = "Images";
const CACHE: &str = "The cache";

/// Turn files into a cache, unless it is already fresh
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rowmap ingest train-images-idx3-ubyte.gz --labels train-labels-idx1-ubyte.gz -o train.rowmap
  rowmap ingest test.csv --label species --like train.rowmap -o test.rowmap
  rowmap ingest images/ --labels train.csv --on image_id --label breed -o dogs.rowmap
  rowmap ingest day_0.tsv --label 0 --categorical 14-39 --pack-categorical cat -o clicks.rowmap
  rowmap ingest photos/ -o photos.rowmap")]
pub(crate) struct Args {
    /// Files, folders, zips, patterns, or another cache, by path or URL
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The cache's folder or URL
    #[arg(short, long, value_name = "CACHE")]
    output: PathBuf,
    /// Read the rows that this tag names, where the source is one cache [default: its current version]
    #[arg(long, value_name = "NAME")]
    tag: Option<String>,
    /// idx, npy, npz, csv, libsvm, arff, text, parquet, arrow, jsonl, cifar10, cifar100, tokens,
    /// megatron, images, lst, recordio, webdataset, tfrecord or cache [default: recognised]
    #[arg(long)]
    format: Option<String>,
    /// A second source that holds the labels: joined to images by their names, or row for row; or
    /// COCO's annotations
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The classes' names, one a line, in the order of their ids
    #[arg(long, value_name = "FILE")]
    classes: Option<PathBuf>,
    /// The shape of a row, such as 3,32,32
    #[arg(long, value_delimiter = ',')]
    shape: Option<Vec<usize>>,
    /// The shape of a label
    #[arg(long, value_delimiter = ',', value_name = "SHAPE")]
    label_shape: Option<Vec<usize>>,
    /// bool, u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32 or f64
    #[arg(long)]
    dtype: Option<DType>,
    /// The axes of an image: chw or hwc
    #[arg(long)]
    layout: Option<Layout>,
    /// Swap each row's height and width, as EMNIST needs
    #[arg(long)]
    transpose: bool,
    /// Reuse this cache's classes, types, width and index base, as a test split needs
    #[arg(long, value_name = "CACHE")]
    like: Option<PathBuf>,
    /// What to do with a bad row: fail or skip
    #[arg(long, value_name = "ACTION", default_value_t)]
    on_error: OnError,
    #[command(flatten)]
    style: Style,

    /// The field of --labels that names each image [default: one that plainly does]
    #[arg(long, value_name = "FIELD", allow_negative_numbers = true, help_heading = TABLES)]
    on: Option<String>,
    /// Store the files that this field names in its place
    #[arg(long, value_name = "FIELD", allow_negative_numbers = true, help_heading = TABLES)]
    files: Option<String>,
    /// The field that holds the label; of --labels, if that is given
    #[arg(long, value_name = "FIELD", allow_negative_numbers = true, help_heading = TABLES)]
    label: Option<String>,
    /// Keep these as columns of their own, even if of mixed types; a Hive partition (year=2020/) can be named too
    #[arg(long, value_name = "FIELDS", value_delimiter = ',', allow_negative_numbers = true, help_heading = TABLES)]
    keep: Vec<String>,
    /// Leave these out
    #[arg(long, value_name = "FIELDS", value_delimiter = ',', allow_negative_numbers = true, help_heading = TABLES)]
    drop: Vec<String>,
    /// Turn these into class ids
    #[arg(long, value_name = "FIELDS", value_delimiter = ',', allow_negative_numbers = true, help_heading = TABLES)]
    categorical: Vec<String>,
    /// Pack the categorical fields into one i32 tensor; id 0 is for what is missing, rare or unseen
    #[arg(long, value_name = "NAME", help_heading = TABLES)]
    pack_categorical: Option<String>,
    /// Give the id 0 to a categorical value that occurs fewer times than this
    #[arg(long, value_name = "N", help_heading = TABLES)]
    min_count: Option<u32>,
    /// Hash categorical values to the ids 1 to N, and keep no vocabulary
    #[arg(long, value_name = "N", help_heading = TABLES)]
    hash: Option<u32>,
    /// Pack a typed table's numeric scalars into one tensor
    #[arg(long, help_heading = TABLES)]
    pack: bool,

    /// Whether the first row names the fields
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = TEXT)]
    header: Option<bool>,
    /// One or more characters, "tab", or "space" for any run of blanks
    #[arg(long, value_name = "TEXT", help_heading = TEXT)]
    delimiter: Option<String>,
    /// What quotes a field; with none, quotes are text [default: double]
    #[arg(long, value_name = "double|none", help_heading = TEXT)]
    quote: Option<Quote>,
    /// What a row of --format text is [default: line]
    #[arg(long, value_name = "line|paragraph|file", help_heading = TEXT)]
    row: Option<TextRow>,
    /// The decimal mark: . or ,
    #[arg(long, value_name = "C", help_heading = TEXT)]
    decimal: Option<char>,
    /// Lines above the header or the first row
    #[arg(long, value_name = "N", help_heading = TEXT)]
    skip_rows: Option<u64>,
    /// How a missing value is spelt; repeat it for several
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = TEXT)]
    na: Option<Vec<String>>,
    /// The text's encoding, such as latin1
    #[arg(long, value_name = "NAME", help_heading = TEXT)]
    encoding: Option<String>,
    /// The number of the first feature
    #[arg(long, value_name = "0|1", value_parser = clap::value_parser!(u8).range(0..=1), help_heading = TEXT)]
    index_base: Option<u8>,
    /// The number of features
    #[arg(long, value_name = "N", help_heading = TEXT)]
    width: Option<usize>,
    /// Sort indices that are out of order
    #[arg(long, help_heading = TEXT)]
    sort_indices: bool,

    /// Store pixels instead of encoded images; with --shape, as one tensor
    #[arg(long, help_heading = IMAGES)]
    decode: bool,
    /// Shrink each image's shorter side to this; without --decode it is encoded again
    #[arg(long, value_name = "N", help_heading = IMAGES)]
    resize: Option<u32>,
    /// Whether to turn images upright by their EXIF tag [default: yes]
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = IMAGES)]
    exif: Option<bool>,
    /// A folder with a mask for each image, under the image's name
    #[arg(long, value_name = "DIR", help_heading = IMAGES)]
    masks: Option<PathBuf>,
    /// Where the paths of --files or of a .lst file start [default: the table's folder]
    #[arg(long, value_name = "DIR", help_heading = IMAGES)]
    root: Option<PathBuf>,

    /// arrow (aligned, the default) or parquet (compressed)
    #[arg(long, help_heading = CACHE)]
    store: Option<StoreKind>,
    /// About the most that a shard holds [default: 16MiB to 256MiB, by the sources' size]
    #[arg(long, value_name = "SIZE", help_heading = CACHE)]
    shard_size: Option<ByteSize>,
    /// Add the rows to those that the cache has
    #[arg(long, help_heading = CACHE)]
    append: bool,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N", help_heading = CACHE)]
    threads: Option<usize>,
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
    copy_options!(store, append, threads);
    options.row = args.row;
    if let Some(text) = &args.delimiter {
        options = options.delimiter_text(text);
    }
    options.shard_size = args.shard_size.map(|size| size.as_u64());

    let job = || match (&args.tag, &args.sources[..]) {
        (None, sources) => Ingest::plan(sources, &args.output, &options)?.commit(),
        (Some(tag), [source]) => rowmap::ingest_tag(source, tag, &args.output, &options),
        _ => Err(Error::usage("--tag takes one cache as the source; add each other with --append")),
    };
    let done = crate::run_job(&options.progress, job)?;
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
