//! Warnings about lists of transforms that will run, but part a column from its image.

use std::collections::BTreeMap;
use std::mem::discriminant;

use super::image::moves_at_random;
use super::{Compose, Transform};
use crate::schema::{Kind, Schema};

/// Each comes with its remedy. The transforms must have compiled for these columns.
pub(crate) fn warnings(
    columns: &Schema,
    transforms: &BTreeMap<String, Vec<Transform>>,
) -> Vec<String> {
    let lists = Vec::from_iter(transforms.iter().map(|it| (it.0, Compose::flatten(it.1))));
    let follows = |steps: &[Transform]| steps.iter().any(|it| matches!(it, Transform::Follow(_)));
    let has_pixels = |steps: &[Transform]| steps.iter().any(|it| it.as_step().is_some());
    let free = Vec::from_iter(lists.iter().filter(|list| has_pixels(&list.1) && !follows(&list.1)));
    let mut pairs = (0..free.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
    let twins = pairs.find_map(|(a, b)| {
        let ((first, ours), (second, theirs)) = (free[a], free[b]);
        let step = displaced_twin(ours, theirs)?;
        Some(format!(
            "{first:?} and {second:?} both have {step}, but at different places in their lists, so \
             they draw apart; if one belongs to the other's image, give it Follow and the other's \
             name in place of its geometric steps"
        ))
    });
    twins.into_iter().chain(forgotten_labels(columns, &lists)).collect()
}

/// The name of a random geometric step that both lists have, but at different places.
fn displaced_twin(ours: &[Transform], theirs: &[Transform]) -> Option<String> {
    let displaced = ours.iter().find(|step| {
        let places = |steps: &[Transform], tries: bool| {
            let is_twin = |it: &Transform| {
                discriminant(it) == discriminant(*step)
                    && (!tries || it.as_step().is_some_and(moves_at_random))
            };
            Vec::from_iter((0..steps.len()).filter(|&at| is_twin(&steps[at])))
        };
        // Trials take time, so they are left until all else fits.
        [false, true].into_iter().all(|tries| {
            let (ours, theirs) = (places(ours, tries), places(theirs, tries));
            !ours.is_empty() && !theirs.is_empty() && ours != theirs
        })
    });
    displaced.map(Transform::name)
}

/// Ingest names the columns that go with boxes `box_labels` and `box_crowd`.
fn forgotten_labels(columns: &Schema, lists: &[(&String, Vec<Transform>)]) -> Option<String> {
    let (_, steps) = lists.iter().find(|list| list.0 == "boxes")?;
    let follow = steps.iter().find_map(|step| match step {
        Transform::Follow(follow) => follow.boxes.map(|_| follow),
        _ => None,
    })?;
    let all = columns.iter().filter(|it| it.kind == Kind::Ragged && it.name.starts_with("box_"));
    let all = Vec::from_iter(all.map(|column| &column.name));
    let forgotten = all.iter().find(|name| !follow.labels.contains(name))?;
    Some(format!(
        "Follow drops the \"boxes\" that vanish, but {forgotten:?} keeps their items; give it \
         labels={all:?}, or leave that column out with select"
    ))
}
