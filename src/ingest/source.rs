//! Files of a known format, with the options that apply to them.

use crate::error::{Error, Result};
use crate::schema::Column;
use crate::source::fields::Purpose;
use crate::source::{
    self, Choices, FormatId, IngestOptions, Like, Recipe, Request, SourceFile, Survey, join, paths,
};

pub(super) const MAX_DEFAULT_SHARD_BYTES: u64 = 256 << 20;
const MIN_DEFAULT_PART_BYTES: u64 = 16 << 20;
/// By default a source is cut into about this many parts, so that one large file uses every core.
const PARTS: u64 = 32;

/// Files of a known format.
pub(super) struct Source {
    pub(super) format: FormatId,
    pub(super) files: Vec<SourceFile>,
    pub(super) options: IngestOptions,
    /// About the files that were passed over.
    pub(super) warnings: Vec<String>,
}

impl Source {
    /// Recognises the files' format, and refuses options that it has no use for.
    pub(super) fn new(listed: &[SourceFile], options: &IngestOptions) -> Result<Self> {
        if let ([file], None) = (listed, &options.format)
            && join::is_yolo_yaml(file, options)
        {
            return Err(file.at().error(
                "it describes a YOLO set, and holds no rows; give the folder of one split's images as \
                 the source, and this file to --classes",
            ));
        }
        let (format, files, warning) = source::choose(listed, options)?;
        let may_be_coco = format == FormatId::JsonLines && options.format.is_none();
        if let Some(file) = files.iter().take(1).find(|file| may_be_coco && join::is_coco(file)) {
            return Err(file.at().error(
                "it holds COCO's annotations of images, and no rows; give the images' folder as the \
                 source, and this file to --labels",
            ));
        }
        let applies = |name: &str| join::applies(name, format, options);
        if let Some(name) = options.given().keys().find(|name| !applies(name)) {
            let (flag, path) = (IngestOptions::flag(name), files[0].path.display());
            let advice = match &name[..] {
                "row" => "; for plain text, give --format text",
                _ => "; leave it out, or give --format if the file is something else",
            };
            return Err(Error::usage(format!(
                "{flag} does not apply to {path}, which is read as {}{advice}",
                format.name()
            )));
        }
        Ok(Self { format, files, options: options.clone(), warnings: Vec::from_iter(warning) })
    }

    /// The table that `--labels` joins to a source, with the options that are meant for it.
    pub(super) fn labels(listed: &[SourceFile], of: &Self) -> Result<Self> {
        let plain = IngestOptions::default().on_error(of.options.on_error);
        let (format, files, warning) = source::choose(listed, &plain)?;
        if format == FormatId::JsonLines && join::is_coco(&files[0]) {
            let problem = "it holds COCO's annotations, which go alone with a folder of images";
            return Err(files[0].at().error(problem));
        }
        let options = join::for_table(&of.options, of.format, format)?;
        Ok(Self { format, files, options, warnings: Vec::from_iter(warning) })
    }

    /// The size that parts aim at. It leaves room in a shard for labels and offsets.
    pub(super) fn part_bytes(&self) -> u64 {
        self.part_bytes_for(self.files.iter().map(|file| file.size).sum())
    }

    /// The same, if `total` bytes are read.
    pub(super) fn part_bytes_for(&self, total: u64) -> u64 {
        match self.options.shard_size {
            Some(size) => size - size / 8,
            None => (total / PARTS)
                .next_power_of_two()
                .clamp(MIN_DEFAULT_PART_BYTES, MAX_DEFAULT_SHARD_BYTES / 8 * 7),
        }
    }

    /// Makes a mismatch with an earlier cache say which source it is in.
    pub(super) fn with_source(&self, error: Error) -> Error {
        let Error::Mismatch { what, expected, actual } = error else { return error };
        let flag = if self.options.append { "--append" } else { "--like" };
        let path = self.files[0].path.display();
        Error::mismatch(format!("{path} does not suit {flag}: {what}"), expected, actual)
    }

    /// Warnings that apply to every format, given the `choices` that its survey made.
    pub(super) fn warnings(&self, like: &Like, choices: &Choices) -> Vec<String> {
        let mut warnings = Vec::new();
        // The path of an image names its class, which may well be `train`.
        if self.format != FormatId::Images {
            warnings.extend(paths::mixed_splits_warning(&self.files));
        }
        warnings.extend(source::repeated_file_warning(&self.files));
        let lacks_transpose =
            like.choices.contains_key("transpose") && !choices.contains_key("transpose");
        if lacks_transpose && self.format != FormatId::Cache {
            warnings.push(
                "the earlier cache was made with --transpose, which needs IDX or .npy rows of two \
                 axes or more; other rows were taken as they are"
                    .into(),
            );
        }
        warnings
    }

    pub(super) fn survey(
        &self,
        like: &Like,
        as_labels: bool,
        purpose: Purpose,
    ) -> Result<(Recipe, Survey)> {
        let Self { format, files, options, warnings } = self;
        options.progress.begin("surveying", files.iter().map(|file| file.size).sum());
        let survey = format.reader().survey(&Request {
            files,
            options,
            like,
            as_labels,
            purpose,
            span_bytes: self.part_bytes(),
        });
        // A span's file is checked once it has been read, and any other now.
        let spanned = survey.iter().flat_map(|survey| &survey.spans).map(|span| &span.file.path);
        let spanned = std::collections::HashSet::<_>::from_iter(spanned);
        let unread = files.iter().filter(|file| !spanned.contains(&file.path));
        if !matches!(survey, Err(Error::Interrupted)) {
            unread
                .chain(survey.iter().flat_map(|it| &it.companions))
                .try_for_each(SourceFile::check_unchanged)?;
        }
        let mut survey = survey?;
        Column::check_all(&survey.columns).map_err(|problem| files[0].at().error(problem))?;
        survey.warnings.extend(warnings.clone());
        // These do not change what a span's rows are, so a part stays valid when they differ.
        let options = IngestOptions { like: None, append: false, format: None, ..options.clone() };
        let options = IngestOptions { classes: None, masks: None, ..options };
        let options = IngestOptions {
            pinned_labels: None,
            pinned_like: None,
            given_ids: Vec::new(),
            ..options
        };
        let (columns, settings) = (survey.columns.clone(), survey.settings.take());
        Ok((Recipe { format: *format, options, columns, settings, rules: like.rules }, survey))
    }
}
