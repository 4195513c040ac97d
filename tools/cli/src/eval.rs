//! `rowmap eval`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use clap_lex::OsStrExt;
use comfy_table::{CellAlignment, Table, presets};
use rowmap::metric::{
    Accuracy, Auc, Average, AveragePrecision, BinaryCrossEntropy, Collection, ConfusionMatrix,
    CrossEntropy, Iou, MeanAbsoluteError, MeanSquaredError, Metric, Norm, Perplexity, R2,
};
use rowmap::{Dataset, EvalOptions, printable};
use serde_json::{Map, json};

use crate::cache::Reading;
use crate::help::examples;
use crate::output::{self, Failure, Result, Style};

const METRICS: &str = "accuracy, topK-accuracy, cross-entropy, binary-cross-entropy, perplexity, \
    mse, mae, r2, l1-norm, l2-norm (or norm), precision, recall, f1, iou, confusion-matrix, auc, \
    average-precision";
/// What a confusion matrix gives, as means over the classes.
const SCORES: [&str; 3] = ["precision", "recall", "f1"];
/// A larger matrix is only given as JSON.
const SHOWN_CLASSES: usize = 32;

const PREDICTIONS: &str = "The predictions";
const CLASSES: &str = "Classes";
const LOSSES: &str = "Cross-entropy";
const LEFT_OUT: &str = "What to leave out";
const TAGS: &str = "Tags";

/// Score one cache's predictions against another's labels
///
/// Rows are matched by number, and both sides may be columns of one cache.
#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = examples(&[
    ("The accuracy of a cache of scores", "rowmap eval logits.rowmap test.rowmap:label"),
    (
        "Several metrics at once",
        "rowmap eval logits.rowmap test.rowmap --metric f1,cross-entropy --logits",
    ),
    (
        "The AUC of each class",
        "rowmap eval logits.rowmap test.rowmap --metric auc --logits --per-class",
    ),
]))]
pub(crate) struct Args {
    /// CACHE[:COLUMN]; by default its only column, or `data`
    predictions: PathBuf,
    /// CACHE[:COLUMN]; by default its only column, or `label`
    ///
    /// A norm needs no labels.
    labels: Option<PathBuf>,
    /// The metrics to compute
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', default_value = "accuracy")]
    #[arg(long_help = format!("The metrics to compute\n\nAny of {METRICS}."))]
    metric: Vec<String>,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    style: Style,

    /// They are logits, not probabilities
    #[arg(long, help_heading = PREDICTIONS)]
    logits: bool,
    /// The axis of the classes or outputs [default: the last]
    ///
    /// The rows are axis 0.
    #[arg(long, value_name = "N", help_heading = PREDICTIONS)]
    axis: Option<isize>,
    /// Take each alone, as class 1 if it is at least this
    #[arg(long, value_name = "X", help_heading = PREDICTIONS)]
    threshold: Option<f64>,

    /// How many classes a confusion matrix or iou has
    ///
    /// By default they are those of the scores, or the largest id plus one.
    #[arg(long, value_name = "N", help_heading = CLASSES)]
    num_classes: Option<usize>,
    /// macro, micro, weighted or binary [default: macro]
    #[arg(long, value_name = "HOW", help_heading = CLASSES)]
    average: Option<Average>,
    /// Also print each class's iou, auc and average-precision
    ///
    /// For r2, it prints each output's.
    #[arg(long, help_heading = CLASSES)]
    per_class: bool,

    /// The base of the logarithm [default: e]
    #[arg(long, value_name = "X", help_heading = LOSSES)]
    base: Option<f64>,
    /// Add this to each probability before its logarithm
    #[arg(long, value_name = "X", help_heading = LOSSES)]
    epsilon: Option<f64>,

    /// Labels equal to this
    ///
    /// By default it is -100, but mse, mae and r2 leave out none.
    #[arg(long, value_name = "LABEL", help_heading = LEFT_OUT)]
    ignore_index: Option<i64>,
    /// Labels that are not at least this
    #[arg(long, value_name = "LABEL", help_heading = LEFT_OUT)]
    ignore_below: Option<f64>,
    /// The last N rows, such as a last batch's filler
    #[arg(long, value_name = "N", help_heading = LEFT_OUT)]
    pad: Option<usize>,

    /// Read this tag of both caches
    #[arg(long, value_name = "NAME", help_heading = TAGS)]
    tag: Option<String>,
    /// Read this tag of the predictions
    #[arg(long, value_name = "NAME", help_heading = TAGS)]
    predictions_tag: Option<String>,
    /// Read this tag of the labels
    #[arg(long, value_name = "NAME", requires = "labels", help_heading = TAGS)]
    labels_tag: Option<String>,
    #[command(flatten)]
    reading: Reading,
}

impl Args {
    fn metrics(&self, names: &[String]) -> rowmap::Result<Collection> {
        let mut used = Vec::new();
        let all =
            names.iter().try_fold(Collection::default(), |all, it| self.add(all, it, &mut used))?;
        let flags = [
            ("axis", self.axis.is_some()),
            ("threshold", self.threshold.is_some()),
            ("num_classes", self.num_classes.is_some()),
            ("average", self.average.is_some()),
            ("per_class", self.per_class),
            ("base", self.base.is_some()),
            ("epsilon", self.epsilon.is_some()),
        ];
        match flags.iter().find(|(flag, is_given)| *is_given && !used.contains(flag)) {
            Some((flag, _)) => Err(rowmap::Error::usage(format!(
                "--{} does not apply to {}",
                flag.replace('_', "-"),
                names.join(" or ")
            ))),
            None => Ok(all),
        }
    }

    /// Adds the metric of this name, and notes the flags that it takes.
    fn add(&self, all: Collection, name: &str, used: &mut Vec<&str>) -> rowmap::Result<Collection> {
        /// Adds a metric with those of its flags that were given.
        macro_rules! with {
            ($metric:expr $(, $flag:ident)*) => { with!(@ $metric $(, $flag)*, ignore_index, ignore_below) };
            (@ $metric:expr $(, $flag:ident)*) => {{
                let mut metric = $metric;
                $(if let Some(value) = self.$flag {
                    metric = metric.$flag(value);
                    used.push(stringify!($flag));
                })*
                all.with(metric)
            }};
        }
        let top_k =
            name.strip_prefix("top").and_then(|k| k.strip_suffix("-accuracy")?.parse().ok());
        if matches!(name, "iou" | "auc" | "average-precision" | "r2") {
            used.push("per_class");
        }
        match name {
            _ if name == "accuracy" || top_k.is_some() => {
                with!(Accuracy::default().top_k(top_k.unwrap_or(1)), axis, threshold)
            }
            "cross-entropy" => {
                with!(CrossEntropy::default().logits(self.logits), axis, base, epsilon)
            }
            "binary-cross-entropy" => {
                with!(BinaryCrossEntropy::default().logits(self.logits), base, epsilon)
            }
            "perplexity" => with!(Perplexity::default().logits(self.logits), axis, epsilon),
            "mse" => with!(MeanSquaredError::default()),
            "mae" => with!(MeanAbsoluteError::default()),
            "r2" => with!(R2::default(), axis),
            "iou" => with!(Iou::default(), axis, threshold, num_classes, average),
            "auc" => with!(Auc::default().logits(self.logits), axis, average),
            "average-precision" => {
                with!(AveragePrecision::default().logits(self.logits), axis, average)
            }
            "l1-norm" => with!(Norm::default().ord(1), axis),
            "l2-norm" | "norm" => with!(Norm::default(), axis),
            "confusion-matrix" | "precision" | "recall" | "f1" => {
                if all.members::<ConfusionMatrix>().next().is_some() {
                    return Ok(all);
                }
                used.push("average");
                with!(ConfusionMatrix::default(), axis, threshold, num_classes)
            }
            _ => Err(rowmap::Error::usage(format!(
                "no metric is named {name:?}; there are {METRICS}"
            ))),
        }
    }
}

/// Opens `CACHE[:COLUMN]`, where either part may hold colons of its own.
fn open(side: &Path, tag: Option<&String>, reading: &Reading) -> Result<Dataset> {
    let open = |cache: PathBuf| reading.open(&cache, tag, &[]);
    if let Some(url) = side.to_str().filter(|it| rowmap::is_url(it)) {
        // The column begins at the first colon of the last part, unless a slash ends the URL.
        let name = url.rfind('/').map_or(url.len(), |at| at + 1);
        return match url[name..].split_once(':') {
            Some((own, column)) => Ok(open(url[..name + own.len()].into())?.select(&[column])?),
            None => open(side.into()),
        };
    }
    let pieces = Vec::from_iter(side.as_os_str().split(":"));
    let join = |pieces: &[&OsStr]| pieces.join(OsStr::new(":"));
    let colons = if side.exists() { 0..0 } else { 1..pieces.len() };
    let mut cuts = colons.map(|at| (join(&pieces[..at]), join(&pieces[at..])));
    match cuts.clone().find(|(cache, _)| Path::new(cache).exists()).or(cuts.next_back()) {
        Some((cache, column)) => Ok(open(cache.into())?.select(&[column.to_string_lossy()])?),
        None => open(side.into()),
    }
}

pub(crate) fn run(args: Args) -> Result {
    // The names that are printed, which have underscores, are taken too.
    let names = Vec::from_iter(args.metric.iter().map(|name| name.trim().replace('_', "-")));
    let mut metrics = args.metrics(&names)?;
    let read = |side: &Path, tag: &Option<String>| {
        open(side, tag.as_ref().or(args.tag.as_ref()), &args.reading)
    };
    let predictions = read(&args.predictions, &args.predictions_tag)?;
    let labels = args.labels.as_deref().map(|side| read(side, &args.labels_tag)).transpose()?;
    if let Some(name) = names.iter().find(|name| labels.is_none() && !name.ends_with("norm")) {
        let problem = format!("{name} needs labels; give CACHE[:COLUMN] as a second argument");
        return Err(Failure::Usage(problem));
    }
    let mut options = EvalOptions::default();
    options.pad = args.pad.unwrap_or(options.pad);
    options.threads = args.threads;
    let (scores, truth) = ((&predictions).into(), labels.as_ref().map(Into::into));
    let job = || {
        rowmap::eval_with(&mut metrics, scores, truth, &options)?;
        // The sorting is part of the job, so that it can be cancelled and its errors are seen.
        metrics.members::<Auc>().try_for_each(|it| it.compute_on(args.threads).map(drop))?;
        metrics
            .members::<AveragePrecision>()
            .try_for_each(|it| it.compute_on(args.threads).map(drop))
    };
    crate::run_job(&options.progress, job)?;
    output::warn(&metrics.warnings());
    let per_class = if args.per_class { per_class(&metrics)? } else { Vec::new() };

    let wants_matrix = names.iter().any(|name| name == "confusion-matrix");
    let (confusion, mut values) = (metrics.members::<ConfusionMatrix>().next(), metrics.values());
    if let Some(scores) = confusion.zip(args.average).map(|(it, average)| it.average(average)) {
        for (name, value) in &mut values {
            if let Some(at) = SCORES.iter().position(|score| score == name) {
                *value = [scores.precision, scores.recall, scores.f1][at];
            }
        }
    }
    let confusion = confusion.filter(|_| wants_matrix);
    values.retain(|(name, _)| wants_matrix || !SCORES.contains(&&name[..]) || names.contains(name));
    if args.style.json {
        let mut all = Map::from_iter(values.into_iter().map(|(name, x)| (name, output::float(x))));
        for (name, each) in per_class {
            let unit = if name == "r2" { "output" } else { "class" };
            all.insert(format!("{name}_per_{unit}"), each.into_iter().map(output::float).collect());
        }
        if let Some(confusion) = confusion {
            // Each count is a number in a row, a JSON value, and some text.
            let (classes, each) = (confusion.classes() as u64, 24 + size_of::<serde_json::Value>());
            let what = format_args!("a matrix of {classes} classes");
            let remedy = "precision, recall and f1 need none";
            rowmap::require_memory(classes * classes * each as u64, what, remedy)?;
            let rows = Vec::from_iter(confusion.compute()?.outer_iter().map(|row| row.to_vec()));
            all.insert("confusion_matrix".into(), json!(rows));
        }
        return output::print_json(&all);
    }
    let classes = match labels.as_ref().map(Dataset::columns) {
        Some([only]) => &only.classes[..],
        _ => labels.as_ref().map_or(&[][..], Dataset::classes),
    };
    // A single value is the one that is listed already.
    for (metric, each) in per_class.into_iter().filter(|(_, each)| each.len() > 1) {
        for (id, value) in each.into_iter().enumerate() {
            let name =
                classes.get(id).map_or(String::new(), |name| format!(" {}", printable(name)));
            values.push((format!("{metric} {id}{name}"), value));
        }
    }
    let width = values.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    for (name, value) in values {
        match value == 0.0 || (1e-3..1e9).contains(&value.abs()) {
            true => output::print(format!("{name:width$}  {value:.6}"))?,
            false => output::print(format!("{name:width$}  {value:.5e}"))?,
        }
    }
    confusion.map_or(Ok(()), |confusion| print_matrix(confusion, classes))
}

/// The value of each class or output, for the metrics that have them.
fn per_class(metrics: &Collection) -> rowmap::Result<Vec<(&'static str, Vec<f64>)>> {
    let iou = metrics.members::<Iou>().map(|it| Ok(("iou", it.per_class())));
    let auc = metrics.members::<Auc>().map(|it| it.per_class().map(|each| ("auc", each)));
    let precision = metrics
        .members::<AveragePrecision>()
        .map(|it| it.per_class().map(|each| ("average_precision", each)));
    let r2 = metrics.members::<R2>().map(|it| Ok(("r2", it.per_output())));
    iou.chain(auc).chain(precision).chain(r2).collect()
}

fn print_matrix(confusion: &ConfusionMatrix, names: &[String]) -> Result {
    let classes = confusion.classes();
    if classes > SHOWN_CLASSES {
        output::note(format!("note: --json prints the matrix of all {classes} classes"));
        return Ok(());
    }
    let scores = confusion.per_class();
    let ids = (0..scores.len()).map(|id| id.to_string());
    let header = ["label \\ predicted".into()].into_iter().chain(ids);
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(Vec::from_iter(header.chain(SCORES.map(String::from))));
    for (id, (counts, scores)) in confusion.compute()?.outer_iter().zip(scores).enumerate() {
        let name = names.get(id).map_or(id.to_string(), |name| format!("{} {id}", printable(name)));
        let ratios = [scores.precision, scores.recall, scores.f1].map(|x| format!("{x:.4}"));
        table.add_row([name].into_iter().chain(counts.iter().map(u64::to_string)).chain(ratios));
    }
    table.column_iter_mut().for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    output::print(format!("\n{}", table.trim_fmt()))
}
