//! YOLO's layouts: for each image, a text file with a line for each object.
//!
//! That file lies beside its image, or at the same path with `labels` in place of `images`.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;
use yaml_rust2::parser::{Event, Parser};

use super::annotations::Detections;
use super::matching::{LeftOut, OneToOne, Pairing, too_many, without_extension};
use crate::any_path;
use crate::error::{Error, Result};
use crate::source::classes::{self, MAX_CLASSES};
use crate::source::image::{Object, Objects, each_line, has_image_name};
use crate::source::text::preview;
use crate::source::text::records::Text;
use crate::source::{IngestOptions, Like, SourceFile, paths};
use crate::storage;

/// How many label files are looked at to recognise a layout.
const PROBED_FILES: usize = 32;
const MAX_OBJECTS: usize = 1 << 20;
const MAX_YAML_BYTES: u64 = 16 << 20;
const KEY_POINTS_ADVICE: &str = "for key points, give --classes a YAML file that has a kpt_shape";
/// Where tools put the names of the classes, from the likeliest.
const NAME_FILES: [&str; 7] = [
    "data.yaml",
    "data.yml",
    "dataset.yaml",
    "classes.txt",
    "obj.names",
    "classes.names",
    "_darknet.labels",
];

/// The label files of some images.
pub(crate) struct Yolo {
    pub(super) labels: Vec<SourceFile>,
    /// For each, the path of its image, without the extension.
    keys: Vec<Option<String>>,
    /// The files that may name the classes, from the likeliest.
    pub(super) name_files: Vec<SourceFile>,
}

/// `path` with `to` in place of its last component `from`, in any letter case.
fn swapped(path: &Path, from: &str, to: &str) -> Option<PathBuf> {
    // A URL's scheme and bucket stay as they are.
    let top = storage::ancestors(path).last()?;
    let mut parts = Vec::from_iter(path.strip_prefix(top).ok()?.iter());
    let at = parts.iter().rposition(|part| part.eq_ignore_ascii_case(from))?;
    let is_capital = parts[at].as_encoded_bytes()[0].is_ascii_uppercase();
    let to = if is_capital { to[..1].to_uppercase() + &to[1..] } else { to.into() };
    parts[at] = to.as_ref();
    Some(top.join(PathBuf::from_iter(parts)))
}

fn stem(path: &Path) -> String {
    without_extension(&any_path::to_text(path)).into()
}

fn is_label_name(file: &SourceFile) -> bool {
    let name = file.name();
    name.ends_with(".txt") && !NAME_FILES.contains(&&name[..]) && !crate::source::is_clutter(file)
}

/// Whether a line of this many numbers is a polygon, unless the set is known to have key points.
fn may_be_polygon(numbers: usize) -> bool {
    numbers > 5 && !numbers.is_multiple_of(2)
}

/// An object: its class and centre, width and height, perhaps with key points or a score after
/// them; or its class and the points of a polygon, of which the box is kept. With it comes
/// the count of the line's numbers.
fn parse(line: &[u8], has_key_points: bool) -> Result<(Object, usize), String> {
    let malformed = || {
        format!(
            "expected a class and a box's centre, width and height, or a polygon; found {}",
            preview(line)
        )
    };
    let words = str::from_utf8(line).map_err(|_| malformed())?.split_whitespace();
    let number = |word: &str| word.parse::<f64>().ok().filter(|it| it.is_finite());
    let numbers: Vec<f64> = words.map(number).collect::<Option<_>>().ok_or_else(malformed)?;
    let [class, x, y, width, height, ..] = numbers[..] else { return Err(malformed()) };
    let is_polygon = may_be_polygon(numbers.len()) && !has_key_points;
    let coordinates = if is_polygon { &numbers[1..] } else { &numbers[1..5] };
    if class.fract() != 0.0 || !(0.0..MAX_CLASSES as f64).contains(&class) {
        return Err(format!(
            "the class {class} is not a whole number from 0 to {}",
            MAX_CLASSES - 1
        ));
    } else if let Some(outside) = coordinates.iter().find(|it| !(-0.5..=1.5).contains(*it)) {
        let advice = if is_polygon { format!(" ({KEY_POINTS_ADVICE})") } else { String::new() };
        return Err(format!("{outside} is no fraction of the image's width or height{advice}"));
    } else if !is_polygon && width.min(height) < 0.0 {
        return Err("its box has a negative width or height".into());
    }
    let corners = if is_polygon {
        coordinates.as_chunks().0.iter().fold(
            [x, y, x, y],
            |[left, top, right, bottom], &[x, y]| {
                [left.min(x), top.min(y), right.max(x), bottom.max(y)]
            },
        )
    } else {
        [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
    };
    Ok((Object(corners, class as i64, false), numbers.len()))
}

/// Whether a file's first line is an object, if it has a line.
fn begins_with_object(file: &SourceFile) -> Option<bool> {
    let text = crate::source::text::decode_head(&file.probe().ok()?.head)?;
    let line = text.trim_ascii_start().split(|byte| b"\r\n".contains(byte)).next()?;
    (!line.is_empty()).then(|| parse(line, true).is_ok())
}

/// Whether files of one folder or archive are images with YOLO's labels.
pub(in crate::source) fn is_yolo(listed: &[SourceFile]) -> bool {
    listed.iter().any(is_label_name)
        && Yolo::find(listed, &IngestOptions::default()).is_ok_and(|found| found.is_some())
}

impl Yolo {
    /// The labels of the images in folders that were given, if they have this layout.
    pub(super) fn find(listed: &[SourceFile], options: &IngestOptions) -> Result<Option<Self>> {
        let is_image = |file: &&SourceFile| file.depth > 0 && has_image_name(&file.name());
        let mut folders =
            Vec::from_iter(listed.iter().filter(is_image).map(SourceFile::given_folder));
        folders.dedup();
        let mut texts = Vec::from_iter(listed.iter().filter(|it| is_label_name(it)).cloned());
        for folder in folders.iter().filter_map(|folder| swapped(folder, "images", "labels")) {
            match super::list(&folder, options) {
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                found => texts.extend(found.unwrap_or_default().into_iter().filter(is_label_name)),
            }
        }
        if folders.is_empty() || texts.is_empty() {
            return Ok(None);
        }
        let mut seen = HashSet::new();
        texts.retain(|file| seen.insert(file.path.clone()));
        let images =
            HashSet::<_>::from_iter(listed.iter().filter(is_image).map(|it| stem(&it.path)));
        let key = |file: &SourceFile| {
            let own = Some(stem(&file.path)).filter(|own| images.contains(own));
            own.or_else(|| swapped(&file.path, "labels", "images").map(|path| stem(&path)))
                .unwrap_or_else(|| stem(&file.path))
        };
        Ok(Self::of(texts, key, &images, listed))
    }

    /// The labels in a folder that `--labels` names, if it holds YOLO's files for these images.
    pub(super) fn given(label_files: &[SourceFile], listed: &[SourceFile]) -> Option<Self> {
        let texts = label_files.iter().filter(|file| file.depth > 0 && is_label_name(file));
        let texts = Vec::from_iter(texts.cloned());
        let images = listed.iter().filter(|file| !texts.is_empty() && has_image_name(&file.name()));
        let ends = images.flat_map(|file| [file.tail(1), file.tail(file.depth.max(1))]);
        let images = HashSet::from_iter(ends.map(|end| stem(&end)));
        Self::of(texts, |file| stem(&file.tail(file.depth)), &images, label_files)
    }

    /// `None` unless the `texts` whose keys are among `images` hold objects.
    fn of(
        texts: Vec<SourceFile>,
        key: impl Fn(&SourceFile) -> String,
        images: &HashSet<String>,
        listed: &[SourceFile],
    ) -> Option<Self> {
        let mut all = Vec::from_iter(texts.into_iter().map(|file| (key(&file), file)));
        let paired = || all.iter().filter(|it| images.contains(&it.0)).map(|it| &it.1);
        let first = paired().next()?;
        let probed = paired().filter(|file| file.size > 0).filter_map(begins_with_object);
        let probed = Vec::from_iter(probed.take(PROBED_FILES));
        let objects = probed.iter().filter(|&&it| it).count();
        let is_in_labels = swapped(&first.tail(first.depth + 2), "labels", "labels").is_some();
        if objects * 2 < probed.len() || (objects == 0 && !is_in_labels) {
            return None;
        }
        let name_files = name_files(first, listed);
        // Lists of images and notes lie among the labels.
        all.retain(|(key, file)| images.contains(key) || begins_with_object(file) == Some(true));
        let (keys, labels) = all.into_iter().map(|(key, file)| (Some(key), file)).unzip();
        Some(Self { labels, keys, name_files })
    }

    /// Whether the labels lie beside their images in several class folders. Those keep their classes.
    pub(super) fn is_in_class_folders(&self) -> bool {
        let class = |(file, key): (&SourceFile, &Option<String>)| {
            let is_beside = key.as_deref() == Some(&stem(&file.path));
            let folder = file.path.ancestors().nth(file.depth.checked_sub(1)?)?.file_name()?;
            let name = folder.to_string_lossy().to_lowercase();
            let is_split = name.split(|c: char| !c.is_alphabetic()).any(paths::is_split);
            (is_beside && file.depth > 1 && !is_split).then_some(name)
        };
        HashSet::<_>::from_iter(self.labels.iter().zip(&self.keys).filter_map(class)).len() > 1
    }

    /// The classes' names, from the first file that has any or else from `--classes`; and whether
    /// objects have key points, if a YAML file says.
    fn settings(&self, options: &IngestOptions) -> Result<(Vec<String>, Option<bool>)> {
        let given = options.classes.as_deref().map(SourceFile::stat).transpose()?;
        let (mut names, mut has_key_points) = (Vec::new(), None);
        for file in self.name_files.iter().chain(&given) {
            if is_yaml(file) {
                let (theirs, has_shape) = read_yaml(file, options)?;
                has_key_points = has_key_points.max(Some(has_shape));
                names = if names.is_empty() { theirs } else { names };
            } else if names.is_empty() {
                names = classes::read(file, options)?;
            }
        }
        Ok((names, has_key_points))
    }

    /// The objects in each of the first `wanted` images. One with no label file has none.
    pub(super) fn read(
        &self,
        (files, wanted): (&[&SourceFile], usize),
        options: &IngestOptions,
        like: &Like,
        left_out: &mut LeftOut,
    ) -> Result<Detections> {
        let (mut classes, has_key_points) = self.settings(options)?;
        let (keys, place) = (&self.keys, &|at: usize| self.labels[at].at());
        let at = crate::error::Location::file(self.labels[0].given_folder());
        let advice = "each image needs a name of its own, whatever its extension";
        let join = OneToOne { keys, noun: "label file", at, place, needs_key: false, advice };
        let pairs = join.run(files, wanted, options.on_error, left_out)?;

        let (fewest, most) = (AtomicUsize::new(usize::MAX), AtomicUsize::new(0));
        let read = |pair: &Pairing| {
            let mut objects = Objects { is_relative: true, ..Objects::default() };
            let &Pairing::Key(at) = pair else {
                return Ok((*pair == Pairing::Alone).then_some(objects));
            };
            let file = &self.labels[at];
            each_line(file, options, |number, line| {
                let object = parse(line, has_key_points == Some(true)).map(|(object, numbers)| {
                    fewest.fetch_min(numbers, Relaxed);
                    most.fetch_max(numbers, Relaxed);
                    object
                });
                let object = object.and_then(|it| match classes.len() {
                    known @ 1.. if it.1 as usize >= known => Err(format!(
                        "it has the class {}, but the names end at {}",
                        it.1,
                        known - 1
                    )),
                    _ => Ok(it),
                });
                objects.boxes.push(object.map_err(|problem| {
                    let advice = "mend it, or leave its image out with --on-error skip";
                    file.at().line(number).error(format!("{problem}; {advice}"))
                })?);
                if objects.boxes.len() > MAX_OBJECTS {
                    return Err(too_many(file.at(), MAX_OBJECTS, "object"));
                }
                options.progress.advance(0)
            })?;
            Ok(Some(objects))
        };
        storage::will_read(self.labels.iter().map(|file| &*file.path));
        let mut objects = Vec::new();
        for found in pairs.par_iter().map(read).collect::<Vec<Result<_>>>() {
            objects.push(match found {
                Err(Error::Source { at, problem }) => {
                    left_out.bad_row(*at, problem, options.on_error).map(|()| None)?
                }
                found => found?,
            });
        }
        let numbers = most.into_inner();
        if has_key_points.is_none() && may_be_polygon(numbers) && fewest.into_inner() == numbers {
            left_out.warnings.push(format!(
                "every object has {numbers} numbers, which were read as a class and a polygon; \
                 {KEY_POINTS_ADVICE}"
            ));
        }
        if classes.is_empty() {
            let earlier = like.columns.iter().find(|column| column.name == "box_labels");
            classes = earlier.map_or_else(Vec::new, |column| column.classes.clone());
            left_out.warnings.extend(earlier.is_none().then(|| {
                "no data.yaml or classes.txt names the classes of the boxes, so they are named by \
                 their numbers; --classes FILE names them"
                    .into()
            }));
            let ids = objects.iter().flatten().flat_map(|it| &it.boxes).map(|it| it.1 as usize + 1);
            classes.extend((classes.len()..ids.max().unwrap_or(0)).map(|id| id.to_string()));
        }
        Ok(Detections { classes, objects, text_ids: None })
    }
}

/// The names in a file for `--classes`, which may also be a YOLO set's YAML.
pub(crate) fn class_names(file: &SourceFile, options: &IngestOptions) -> Result<Vec<String>> {
    if !is_yaml(file) {
        return classes::read(file, options);
    }
    let names = Some(read_yaml(file, options)?.0).filter(|names| !names.is_empty());
    names.ok_or_else(|| file.at().error("it has no `names`"))
}

/// Whether a file is the YAML that describes a YOLO set.
pub(crate) fn is_yolo_yaml(file: &SourceFile, options: &IngestOptions) -> bool {
    is_yaml(file) && read_yaml(file, options).is_ok_and(|(names, _)| !names.is_empty())
}

fn is_yaml(file: &SourceFile) -> bool {
    [".yaml", ".yml"].iter().any(|end| file.name().ends_with(end))
}

/// The files that may name the classes of `label`: in its folder, and up to the dataset's.
fn name_files(label: &SourceFile, listed: &[SourceFile]) -> Vec<SourceFile> {
    let is_note =
        |it: &&SourceFile| is_yaml(it) || !(is_label_name(it) || has_image_name(&it.name()));
    let notes = HashMap::<_, _>::from_iter(listed.iter().filter(is_note).map(|it| (&it.path, it)));
    let folders = || storage::ancestors(&label.path).skip(1);
    let is_labels =
        |folder: &Path| folder.file_name().is_some_and(|it| it.eq_ignore_ascii_case("labels"));
    // Roboflow has `train/labels`, and others `labels/train`.
    let reach = folders().position(is_labels).map_or(label.depth.max(2), |at| at + 3);
    let mut found = Vec::new();
    for folder in folders().take(reach) {
        let usual = NAME_FILES.iter().map(|name| folder.join(name));
        found.extend(usual.filter_map(|path| match notes.get(&path) {
            Some(&file) => Some(file.clone()),
            None => SourceFile::stat(&path).ok(),
        }));
        let is_other = |file: &&SourceFile| {
            let name = file.name();
            file.path.parent() == Some(folder)
                && (is_yaml(file) || name.ends_with(".names"))
                && !NAME_FILES.contains(&&name[..])
        };
        found.extend(listed.iter().filter(is_other).cloned());
        if !found.is_empty() {
            break;
        }
    }
    found
}

/// The `names` in a YAML file, as a list or by their ids, and whether it has a `kpt_shape`. Events
/// are read one by one, so neither aliases nor nesting cost memory.
fn read_yaml(file: &SourceFile, options: &IngestOptions) -> Result<(Vec<String>, bool)> {
    let mut text = String::new();
    let read =
        Text::open(file, options)?.reader()?.take(MAX_YAML_BYTES + 1).read_to_string(&mut text);
    if read.map_err(|error| file.unreadable(error))? as u64 > MAX_YAML_BYTES {
        return Err(file.at().error("it is over 16 MiB, the limit for a file of YAML"));
    }
    let (mut parser, mut depth, mut items) = (Parser::new_from_str(&text), 0, 0);
    let (mut key, mut words, mut is_map, mut has_shape) = (String::new(), Vec::new(), false, false);
    loop {
        let (event, _) = parser
            .next_token()
            .map_err(|problem| file.at().error(format!("it is not YAML: {problem}")))?;
        let is_key = depth == 1 && items % 2 == 0;
        items +=
            usize::from(depth == 1 && !matches!(event, Event::MappingEnd | Event::SequenceEnd));
        match event {
            Event::StreamEnd => break,
            Event::Scalar(word, ..) if is_key => {
                has_shape |= word == "kpt_shape";
                key = word;
            }
            Event::Scalar(word, ..) if depth == 2 && key == "names" => words.push(word),
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                is_map |= depth == 1 && key == "names" && matches!(event, Event::MappingStart(..));
                depth += 1;
            }
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            _ => {}
        }
    }
    if is_map {
        let pairs = words.as_chunks().0.iter().map(|[id, name]| (id.parse().ok(), name.clone()));
        let mut pairs: Vec<(Option<usize>, String)> = pairs.collect();
        pairs.sort();
        if let Some(id) = (0..pairs.len()).find(|&id| pairs[id].0 != Some(id)) {
            return Err(file
                .at()
                .error(format!("its names must count from 0, and it has none for {id}")));
        }
        words = pairs.into_iter().map(|(_, name)| name).collect();
    }
    classes::check_distinct(file, &words).map(|()| (words, has_shape))
}
