//! COCO's annotations of objects. The file is streamed, and its polygons are never held.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::io::{BufReader, Read};

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::annotations::Detections;
use super::matching::{LeftOut, OneToOne, Pairing, base_name, too_many};
use crate::error::{Count, Result};
use crate::source::classes::MAX_CLASSES;
use crate::source::image::{Object, Objects};
use crate::source::text::decode_head;
use crate::source::text::records::Text;
use crate::source::{IngestOptions, SourceFile};

/// The most text that a file may have. What is kept of it is a fraction of that.
const MAX_BYTES: u64 = 8 << 30;
const LISTS: [&str; 3] = ["images", "annotations", "categories"];
/// One of these comes early in any of the lists. A mask may fill the rest of what is looked at.
const OWN_KEYS: [&str; 5] =
    ["\"file_name\"", "\"coco_url\"", "\"category_id\"", "\"segmentation\"", "\"supercategory\""];

/// Notes the keys of an object, also one that is cut short.
struct TopKeys<'a>(&'a mut Vec<String>);

impl<'de> Visitor<'de> for TopKeys<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key()? {
            self.0.push(key);
            members.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// Whether a file begins as one object with COCO's lists, and not as the first of several rows.
pub(crate) fn is_coco(file: &SourceFile) -> bool {
    let is_lines = [".jsonl", ".ndjson"].iter().any(|end| file.name().ends_with(end));
    let text = (!is_lines).then(|| decode_head(&file.probe().ok()?.head)).flatten();
    let Some(text) = text else { return false };
    let (mut keys, mut json) = (Vec::new(), serde_json::Deserializer::from_slice(&text));
    let parsed = json.deserialize_map(TopKeys(&mut keys));
    let has = |key: &str| keys.iter().any(|it| it == key);
    let mentions = |key: &&str| memchr::memmem::find(&text, key.as_bytes()).is_some();
    match parsed {
        Ok(()) => json.end().is_ok() && has("images") && (has("annotations") || has("categories")),
        Err(_) => {
            keys.last().is_some_and(|key| LISTS.contains(&&key[..]))
                && !has("file_name")
                && OWN_KEYS.iter().any(mentions)
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(untagged, expecting = "an id is a whole number or text")]
enum Id {
    Number(i64),
    Text(Box<str>),
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// A number, as tools write one.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number")]
enum Number {
    Plain(f64),
    Bool(bool),
    Quoted(Box<str>),
}

impl Number {
    fn value(&self) -> Option<f64> {
        match self {
            Self::Plain(number) => Some(*number),
            Self::Bool(is_set) => Some(f64::from(u8::from(*is_set))),
            Self::Quoted(text) => text.trim().parse().ok().filter(|it: &f64| it.is_finite()),
        }
    }
}

#[derive(Deserialize)]
struct Image {
    id: Id,
    file_name: Option<String>,
    /// LVIS has this in place of a name.
    coco_url: Option<String>,
    width: Option<Number>,
    height: Option<Number>,
}

#[derive(Deserialize)]
struct Annotation {
    image_id: Id,
    category_id: Option<Id>,
    #[serde(default, deserialize_with = "corners")]
    bbox: Option<[f64; 4]>,
    iscrowd: Option<Number>,
}

/// The corners of a `bbox`, if it is one.
fn corners<'de, D: Deserializer<'de>>(from: D) -> Result<Option<[f64; 4]>, D::Error> {
    let numbers = Option::<Vec<Number>>::deserialize(from)?.unwrap_or_default();
    Ok(match numbers.iter().map(Number::value).collect::<Option<Vec<_>>>().as_deref() {
        Some(&[x, y, width, height]) if width >= 0.0 && height >= 0.0 => {
            Some([x, y, x + width, y + height])
        }
        _ => None,
    })
}

#[derive(Deserialize)]
struct Category {
    id: Id,
    name: Option<String>,
}

#[derive(Deserialize)]
struct Document {
    images: Vec<Image>,
    #[serde(default)]
    annotations: Vec<Annotation>,
    #[serde(default)]
    categories: Vec<Category>,
}

fn parse(file: &SourceFile, options: &IngestOptions) -> Result<Document> {
    let too_large = || file.at().error("it is over 8 GiB, the limit for COCO's annotations");
    if file.size > MAX_BYTES {
        return Err(too_large());
    }
    let mut text = BufReader::new(Text::open(file, options)?.reader()?.take(MAX_BYTES));
    serde_json::from_reader(&mut text).map_err(|error| match error {
        _ if text.get_ref().limit() == 0 => too_large(),
        error if error.is_io() || error.is_eof() => file.unreadable(error.into()),
        error => file.at().error(format!("it is not valid COCO: {error}")),
    })
}

/// The categories' names in the rising order of their ids, and each one's place in that order.
fn classes(file: &SourceFile, mut all: Vec<Category>) -> Result<(Vec<String>, HashMap<Id, i64>)> {
    if all.len() > MAX_CLASSES {
        return Err(too_many(file.at(), MAX_CLASSES, "class"));
    }
    all.sort_by(|a, b| a.id.cmp(&b.id));
    let (mut names, mut places, mut taken) = (Vec::new(), HashMap::new(), HashSet::new());
    for Category { id, name } in all {
        let mut name = name.unwrap_or_else(|| id.to_string());
        while !taken.insert(name.clone()) {
            name = format!("{name}.{id}");
        }
        if places.insert(id.clone(), names.len() as i64).is_some() {
            return Err(file.at().error(format!("two of its categories have the id {id}")));
        }
        names.push(name);
    }
    Ok((names, places))
}

/// The objects in each of the first `wanted` images.
pub(super) fn read(
    file: &SourceFile,
    (files, wanted): (&[&SourceFile], usize),
    options: &IngestOptions,
    left_out: &mut LeftOut,
) -> Result<Detections> {
    let Document { images, annotations, categories } = parse(file, options)?;
    let (classes, class_of) = classes(file, categories)?;
    let place = |list: &str, at: usize| file.at().record(at as u64).field(list);
    if !annotations.is_empty() && annotations.iter().all(|it| it.bbox.is_none()) {
        return Err(file.at().error(
            "none of its annotations has a bbox; of COCO's files, give one of objects, such as \
             instances_train2017.json",
        ));
    }
    let (mut numbers, mut all) = (HashMap::new(), Vec::new());
    for (at, image) in images.iter().enumerate() {
        if numbers.insert(&image.id, at).is_some() {
            let problem = format!("an earlier image has the id {} too", image.id);
            return Err(place("images", at).error(problem));
        }
        let side = |side: &Option<Number>| side.as_ref()?.value().filter(|&it| it >= 1.0);
        let size = side(&image.width).zip(side(&image.height));
        let size = size.map(|(width, height)| [width as usize, height as usize]);
        all.push(Some(Objects { image_id: image.id.to_string(), size, ..Objects::default() }));
    }
    let mut crowds = 0;
    for (at, Annotation { image_id, category_id, bbox, iscrowd }) in annotations.iter().enumerate()
    {
        options.progress.advance(0)?;
        let (image, class) =
            (numbers.get(image_id), category_id.as_ref().and_then(|id| class_of.get(id)));
        let problem = match (image, class, bbox) {
            (Some(&image), Some(&class), &Some(corners)) => {
                let is_crowd = iscrowd.as_ref().and_then(Number::value).is_some_and(|it| it != 0.0);
                crowds += usize::from(is_crowd);
                all[image]
                    .iter_mut()
                    .for_each(|it| it.boxes.push(Object(corners, class, is_crowd)));
                continue;
            }
            (None, ..) => format!("its image_id, {image_id}, is not among the images"),
            (_, None, _) => "its category_id is not among the categories".into(),
            _ => "its bbox is not x, y, width and height".into(),
        };
        // An image that lacked one of its objects would teach that there is none.
        if image.is_none_or(|&image| all[image].take().is_some()) {
            let problem =
                format!("{problem}; mend it, or leave its image out with --on-error skip");
            left_out.bad_row(place("annotations", at), problem, options.on_error)?;
        }
    }

    let name = |image: &Image| {
        let address = image.coco_url.as_deref().map(base_name);
        Some(image.file_name.as_deref().or(address).unwrap_or_default().to_owned())
    };
    let keys = &Vec::from_iter(images.iter().map(name));
    let advice = "give the folder of the images that it annotates";
    let (at, place) = (file.at(), &|at| place("images", at));
    let join = OneToOne { keys, noun: "file_name", at, place, needs_key: true, advice };
    let objects = |pair| match pair {
        Pairing::Key(image) => all[image].take(),
        _ => None,
    };
    let objects = join.run(files, wanted, options.on_error, left_out)?.into_iter().map(objects);
    let objects = objects.collect();
    if crowds > 0 && !options.drop.iter().any(|name| name == "box_crowd") {
        let crowds = Count(crowds, "annotation");
        left_out.warnings.push(format!(
            "{crowds} {} a crowd and not one object; the column box_crowd marks such boxes, which \
             training mostly leaves out",
            crowds.agree("outlines", "outline")
        ));
    }
    let has_text_ids = images.iter().any(|image| matches!(image.id, Id::Text(_)));
    Ok(Detections { classes, objects, text_ids: Some(has_text_ids) })
}
