//! Gives the images of a folder their boxes and masks.

use std::collections::HashSet;
use std::path::Path;

use super::coco::{self, is_coco};
use super::matching::{LeftOut, OneToOne, Pairing, without_extension};
use super::yolo::Yolo;
use crate::any_path;
use crate::error::{Error, Location, Result};
use crate::schema::{Column, DType, Kind};
use crate::source::image::{Objects, annotate, has_image_name, mask_column};
use crate::source::{IngestOptions, Like, SourceFile, Span, Survey, classes, fields, paths};

/// What a reader of boxes found.
pub(super) struct Detections {
    pub(super) classes: Vec<String>,
    /// One for each image; `None` if it is left out.
    pub(super) objects: Vec<Option<Objects>>,
    /// If images have ids, whether those are text.
    pub(super) text_ids: Option<bool>,
}

/// The files that hold the boxes and masks of some images.
#[derive(Default)]
pub(crate) struct Annotations {
    coco: Option<SourceFile>,
    pub(super) yolo: Option<Yolo>,
    masks: Vec<SourceFile>,
    /// Whether class folders hold YOLO's files too, which are not read.
    has_unread_boxes: bool,
}

impl Annotations {
    pub(crate) fn find(
        listed: &[SourceFile],
        label_files: &[SourceFile],
        options: &IngestOptions,
    ) -> Result<Self> {
        let mut found = Self::default();
        match label_files {
            [] if options.drop.iter().any(|it| it.eq_ignore_ascii_case("label") || it == "1") => {}
            [] => {
                found.yolo = Yolo::find(listed, options)?;
                found.has_unread_boxes =
                    found.yolo.take_if(|it| it.is_in_class_folders()).is_some();
            }
            [file] if is_coco(file) => found.coco = Some(file.clone()),
            _ if options.label_shape.is_some() => {}
            _ => found.yolo = Yolo::given(label_files, listed),
        }
        if let Some(folder) = &options.masks {
            found.masks = super::list(folder, options)?;
            found.masks.retain(|file| has_image_name(&file.name()));
            if found.masks.is_empty() {
                return Err(Location::file(folder).error("it holds no image that could be a mask"));
            }
        }
        Ok(found)
    }

    pub(crate) fn has_boxes(&self) -> bool {
        self.coco.is_some() || self.yolo.is_some()
    }

    /// Its files, other than COCO's, which is given as `--labels`.
    pub(crate) fn companions(&self) -> Vec<SourceFile> {
        let yolo = self.yolo.iter().flat_map(|it| it.labels.iter().chain(&it.name_files));
        yolo.chain(&self.masks).cloned().collect()
    }

    /// Adds the columns to a survey of images, and gives each span its share. Says which spans
    /// stay. `held` are images that the cache already has.
    pub(crate) fn add_to(
        &self,
        survey: &mut Survey,
        held: &[&SourceFile],
        (options, like): (&IngestOptions, &Like),
        left_out: &mut LeftOut,
    ) -> Result<Vec<bool>> {
        let wanted = survey.spans.len();
        let files =
            Vec::from_iter(survey.spans.iter().map(|it| &it.file).chain(held.iter().copied()));
        let images = (&files[..], wanted);
        let detections = match (&self.coco, &self.yolo) {
            (Some(file), _) => Some(coco::read(file, images, options, left_out)?),
            (_, Some(yolo)) => Some(yolo.read(images, options, like, left_out)?),
            _ => None,
        };
        let masks =
            options.masks.as_deref().map(|it| self.pair_masks(it, images, options, left_out));
        let masks = masks.transpose()?;
        if self.yolo.is_some() {
            let files = Vec::from_iter(files[..wanted].iter().map(|&file| file.clone()));
            survey.warnings.extend(paths::mixed_splits_warning(&files));
        } else if self.has_unread_boxes {
            survey.warnings.push(format!(
                "the class folders hold YOLO's label files too; for boxes in place of classes, give \
                 --labels {}",
                files[0].given_folder().display()
            ));
        }

        let mut stays = vec![true; wanted];
        if let Some(detections) = detections {
            let (columns, ids) = box_columns(&detections, options, like)?;
            survey.columns.extend(columns);
            let rows = survey.spans.iter_mut().zip(&mut stays).zip(detections.objects);
            for ((span, stays), objects) in rows {
                *stays = objects.is_some();
                let mut objects = objects.unwrap_or_default();
                objects.boxes.iter_mut().for_each(|object| object.1 = ids[object.1 as usize]);
                annotate(span, &objects)?;
            }
        }
        if let Some(masks) = masks {
            survey.columns.push(mask_column(survey)?);
            for ((span, stays), pair) in survey.spans.iter_mut().zip(&mut stays).zip(masks) {
                match pair {
                    Pairing::Key(mask) => pair_with(span, &self.masks[mask]),
                    _ => *stays = false,
                }
            }
        }
        Ok(stays)
    }

    /// A mask's key is its path without the extension, and without an ending that every mask has
    /// and no image, such as `_mask`.
    fn pair_masks(
        &self,
        folder: &Path,
        (files, wanted): (&[&SourceFile], usize),
        options: &IngestOptions,
        left_out: &mut LeftOut,
    ) -> Result<Vec<Pairing>> {
        let stem = |file: &SourceFile| {
            without_extension(&any_path::to_text(&file.tail(file.depth.max(1)))).to_owned()
        };
        let mut keys = Vec::from_iter(self.masks.iter().map(stem));
        let ending = keys[0].rfind(['_', '-', '.', '/']).map(|at| keys[0][at..].to_owned());
        let ending = ending.filter(|ending| {
            !ending.starts_with('/')
                && keys.iter().all(|key| key.ends_with(ending))
                && !files.iter().any(|file| stem(file).ends_with(ending))
        });
        keys.iter_mut()
            .for_each(|key| key.truncate(key.len() - ending.as_ref().map_or(0, String::len)));
        let (keys, place) =
            (&Vec::from_iter(keys.into_iter().map(Some)), &|at: usize| self.masks[at].at());
        let (at, advice) =
            (Location::file(folder), "a mask has its image's name, with any extension");
        let join = OneToOne { keys, noun: "mask", at, place, needs_key: true, advice };
        join.run(files, wanted, options.on_error, left_out)
    }
}

fn pair_with(span: &mut Span, mask: &SourceFile) {
    span.bytes = span.bytes.saturating_add(mask.size);
    span.paired = Some(Box::new(mask.clone()));
}

/// The columns of a detection set, and the id that each of its classes has in them.
fn box_columns(
    found: &Detections,
    options: &IngestOptions,
    like: &Like,
) -> Result<(Vec<Column>, Vec<i64>)> {
    let earlier = |name: &str| like.columns.iter().find(|column| column.name == name);
    let ragged = |name, dtype, shape: &[usize]| Column::new(name, Kind::Ragged, dtype, shape);
    let mut classes = earlier("box_labels").map_or_else(Vec::new, |column| column.classes.clone());
    let known = HashSet::<_>::from_iter(classes.clone());
    classes.extend(found.classes.iter().filter(|name| !known.contains(*name)).cloned());
    let labels = Column { classes, ..ragged("box_labels", DType::I64, &[]) };
    let ids = classes::ids(&labels);
    let ids = found.classes.iter().map(|name| ids[&name[..]]).collect();

    let mut columns = vec![ragged("boxes", DType::F32, &[4]), labels];
    let has_crowds = found.objects.iter().flatten().flat_map(|it| &it.boxes).any(|it| it.2);
    let is_dropped = |name: &str| options.drop.iter().any(|it| it == name);
    if has_crowds || earlier("box_crowd").is_some() || is_dropped("box_crowd") {
        columns.push(ragged("box_crowd", DType::Bool, &[]));
    }
    columns.extend(found.text_ids.map(|is_text| match is_text {
        true => Column::new("image_id", Kind::Text, DType::U8, &[]),
        false => Column::tensor("image_id", DType::I64, &[]),
    }));
    if options.on.is_some() || options.label.is_some() || !options.categorical.is_empty() {
        return Err(Error::usage("--on, --label and --categorical do not apply to COCO or YOLO"));
    }
    let own = ["data", "label", "path"].map(String::from);
    let names = Vec::from_iter(own.iter().cloned().chain(columns.iter().map(|it| it.name.clone())));
    let mut roles = fields::roles(&names, options)?.into_iter().skip(own.len());
    columns.retain(|_| roles.next().is_some_and(|role| !role.drop));
    Ok((columns, ids))
}

/// A warning if a table that was passed over among images may hold their labels.
pub(crate) fn hint(listed: &[SourceFile]) -> Option<String> {
    let may_hold_labels = |file: &&SourceFile| {
        let name = file.name();
        let (stem, extension) = name.rsplit_once('.').unwrap_or_default();
        match extension {
            _ if file.depth == 0 => false,
            "csv" | "tsv" | "jsonl" | "parquet" => true,
            "json" => {
                ["annotations", "instances", "coco"].iter().any(|it| stem.contains(it))
                    && is_coco(file)
            }
            "txt" => stem.ends_with("annotations") || stem.ends_with("labels"),
            _ => false,
        }
    };
    let path = listed.iter().find(may_hold_labels)?.path.display();
    Some(format!(
        "{path} lies among the images, and was not read; if it has their labels, give it to --labels"
    ))
}
