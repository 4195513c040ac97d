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
    let mut free = Vec::new();
    for &(column, ref steps) in &lists {
        free.push(List { column, name: column, is_view: false, steps: steps.clone() });
        if let Some(Transform::Views(last)) = steps.last() {
            for (name, steps) in &last.views {
                free.push(List { column, name, is_view: true, steps: Compose::flatten(steps) });
            }
        }
    }
    free.retain(|list| has_pixels(&list.steps) && !follows(&list.steps));
    let pairs = (0..free.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
    let mut pairs = pairs.map(|(a, b)| (&free[a], &free[b])).filter(|(a, b)| a.column != b.column);
    let twins = pairs.find_map(|(ours, theirs)| {
        let has_view = ours.is_view || theirs.is_view;
        let step = displaced_twin(&ours.steps, &theirs.steps, has_view)?;
        let reason = match has_view {
            true => "a view has draws of its own",
            false => "at different places in their lists",
        };
        Some(format!(
            "{:?} and {:?} both have {step}, but {reason}, so they draw apart; if one belongs to \
             the other's image, give it Follow and the other's name in place of its geometric steps",
            ours.name, theirs.name
        ))
    });
    twins.into_iter().chain(forgotten_labels(columns, &lists)).collect()
}

/// A column's own list, or that of one of its views.
struct List<'a> {
    column: &'a str,
    name: &'a str,
    is_view: bool,
    steps: Vec<Transform>,
}

/// The name of a random geometric step that both lists have, at different places unless one is
/// a view's.
fn displaced_twin(ours: &[Transform], theirs: &[Transform], has_view: bool) -> Option<String> {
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
            !ours.is_empty() && !theirs.is_empty() && (has_view || ours != theirs)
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
