//! From each column's list to a graph: views are split off, and followers tied to their leaders.

use std::collections::{BTreeMap, HashSet};

use super::chain::{Chain, Ties};
use super::{Graph, Node, Output, Trunk};
use crate::error::{Error, Result};
use crate::schema::{Column, DType, Kind, Schema};
use crate::transform::{Compose, Decode, Follow, Transform, Views};
use crate::value::Pool;

/// A column's list, or a view's.
struct List {
    name: String,
    source: usize,
    trunk: Option<usize>,
    is_view: bool,
    steps: Vec<Transform>,
    /// The list that it follows, and the one whose boxes it labels.
    leader: Option<usize>,
    boxes: Option<usize>,
    is_followed: bool,
}

fn follows(steps: &[Transform]) -> impl Iterator<Item = &Follow> {
    steps.iter().filter_map(|step| match step {
        Transform::Follow(follow) => Some(follow),
        _ => None,
    })
}

impl Graph {
    /// `batches` is how many may exist at once.
    pub(crate) fn compile(
        columns: &Schema,
        transforms: &BTreeMap<String, Vec<Transform>>,
        batches: usize,
    ) -> Result<Self> {
        transforms.keys().try_for_each(|name| columns.position(name).map(drop))?;
        let (trunks, mut lists) = split(columns, transforms)?;
        tie(&mut lists, columns)?;
        // Leaders come first, and boxes before their labels.
        let mut order = Vec::from_iter(0..lists.len());
        order.sort_by_key(|&at| (lists[at].boxes.is_some(), lists[at].leader.is_some()));
        let mut node_of = vec![0; lists.len()];
        order.iter().enumerate().for_each(|(node, &list)| node_of[list] = node);

        let mut nodes: Vec<Node> = Vec::new();
        for output in order {
            let List { ref name, source, trunk, is_view, is_followed, .. } = lists[output];
            let [leader, boxes] =
                [lists[output].leader, lists[output].boxes].map(|it| it.map(|at| node_of[at]));
            let before = trunk.map(|at| &trunks[at].chain);
            let input = before.map_or(Some(&columns[source]), |chain| chain.tail.output());
            let input = input.map(|column| Column { name: name.clone(), ..column.clone() });
            let ties = Ties {
                must_lead: is_followed && !before.is_some_and(Chain::takes_images),
                leader: leader.and_then(|at| nodes[at].chain.tail.compiled()?.image_size()),
                boxes: boxes.map(|at| &nodes[at].name[..]),
            };
            let (chain, name, mask) =
                (Chain::compile(name, input, &lists[output].steps, ties)?, name.clone(), None);
            let node = Node {
                name,
                source,
                trunk,
                is_view,
                is_followed,
                leader,
                boxes,
                chain,
                output,
                mask,
            };
            nodes.push(node);
        }
        let mut graph = Self { trunks, nodes, outputs: Vec::new() };
        graph.add_outputs(columns, &node_of, batches)?;
        Ok(graph)
    }

    /// The columns of the nodes in `order`, and then the masks of those that are padded.
    fn add_outputs(&mut self, columns: &Schema, order: &[usize], batches: usize) -> Result<()> {
        // A column has up to two buffers.
        let pool = || Pool::new(2 * batches);
        for &node in order {
            let Node { ref name, source, trunk, leader, ref chain, .. } = self.nodes[node];
            let known = chain.tail.output();
            let mut column =
                known.cloned().unwrap_or_else(|| Column::tensor(name, DType::F32, &[0]));
            let leader = leader.map(|at| self.nodes[at].source);
            column.nullable = leader.into_iter().chain([source]).any(|at| columns[at].nullable);
            let before = trunk.map_or([true; 2], |at| self.trunks[at].chain.keeps_names());
            let keeps_names = [0, 1].map(|at| before[at] && chain.keeps_names()[at]);
            let is_known = known.is_some();
            self.outputs.push(Output { node, source, column, is_known, keeps_names, pool: pool() });
        }
        let named = self.outputs.len();
        for &node in order {
            let Node { ref name, source, ref chain, .. } = self.nodes[node];
            let Some(padding) = chain.tail.padding() else { continue };
            let Some(mask) = &padding.mask else { continue };
            match self.outputs.iter().position(|output| output.column.name == *mask) {
                Some(at) if at < named => {
                    return Err(Error::usage(format!(
                        "the mask of {name:?} cannot be named {mask:?}, since a column is; give it \
                         another name, or leave that column out with select"
                    )));
                }
                Some(_) => {
                    return Err(Error::usage(format!(
                        "two masks are named {mask:?}; ask for it once"
                    )));
                }
                None => {}
            }
            let column = Column::tensor(mask, padding.mask_dtype, &[padding.length.unwrap_or(0)]);
            self.nodes[node].mask = Some(self.outputs.len());
            let (is_known, keeps_names) = (true, [false; 2]);
            self.outputs.push(Output { node, source, column, is_known, keeps_names, pool: pool() });
        }
        Ok(())
    }
}

/// One list for each column of a batch, in order, and the steps that views share.
fn split(
    columns: &Schema,
    transforms: &BTreeMap<String, Vec<Transform>>,
) -> Result<(Vec<Trunk>, Vec<List>)> {
    let (mut trunks, mut lists) = (Vec::new(), Vec::new());
    for (source, column) in columns.iter().enumerate() {
        let list = |name: &str, is_view, steps: &[Transform]| List {
            name: name.into(),
            source,
            trunk: None,
            is_view,
            steps: Compose::flatten(steps),
            leader: None,
            boxes: None,
            is_followed: false,
        };
        let own = list(&column.name, false, transforms.get(&column.name).map_or(&[], |it| it));
        let [before @ .., last @ Transform::Views(Views { views })] = &own.steps[..] else {
            lists.push(own);
            continue;
        };
        let refuse = |problem| Err(last.cannot_apply(column, problem));
        if views.is_empty() {
            return refuse("give it a list for each new column, as in Views(a=steps, b=steps)");
        } else if follows(before).next().is_some() {
            return refuse("put Follow in each view's list, and not before them");
        } else if before.iter().any(|step| matches!(step, Transform::PadSequence(_))) {
            return refuse("put PadSequence in each view's list, and not before them");
        }
        let mut views = Vec::from_iter(views.iter().map(|it| list(&it.0, true, &it.1)));
        let decode = shared_decode(column, &views).map(Transform::from);
        let shared = if before.is_empty() { decode.as_slice() } else { before };
        if !shared.is_empty() {
            let chain =
                Chain::compile(&column.name, Some(column.clone()), shared, Ties::default())?;
            if chain.tail.output().is_some_and(|it| it.kind == Kind::Sparse) {
                return refuse("its rows are sparse; put ToDense first, or no step");
            }
            let is_scaled = |it: &Column| it.kind == Kind::Tensor && it.dtype != DType::U8;
            if chain.tail.output().is_some_and(is_scaled) && views.iter().any(needs_pixels) {
                return refuse(
                    "a view has steps on pixels, which take u8; put the arithmetic in each view's \
                     list, and not before them",
                );
            }
            views.iter_mut().for_each(|view| view.trunk = Some(trunks.len()));
            trunks.push(Trunk { name: column.name.clone(), source, chain });
        }
        lists.append(&mut views);
    }
    if lists.iter().any(|list| list.is_view) {
        let mut names = HashSet::new();
        if let Some(List { name, .. }) = lists.iter().find(|list| !names.insert(&list.name)) {
            return Err(Error::usage(format!(
                "a view cannot be named {name:?}, since a column or another view is"
            )));
        }
    }
    Ok((trunks, lists))
}

/// Whether a view's first built-in steps treat what it is given as images.
fn needs_pixels(view: &List) -> bool {
    let is_fused = |it: &&Transform| !matches!(it, Transform::Lambda(_) | Transform::Follow(_));
    view.steps.iter().take_while(is_fused).any(|step| step.role(0).needs_images())
}

/// How all of several views begin by decoding a column of files, if they agree.
fn shared_decode(column: &Column, views: &[List]) -> Option<Decode> {
    let decode = |List { steps, .. }: &List| {
        let mut native = steps.iter().take_while(|step| !matches!(step, Transform::Lambda(_)));
        let decodes = native.any(|step| column.image || step.role(0).needs_images());
        match steps.first() {
            _ if !decodes || follows(steps).next().is_some() => None,
            Some(Transform::Decode(decode)) => Some(decode.clone()),
            _ => Some(Decode::default()),
        }
    };
    let [first, rest @ ..] = views else { return None };
    let is_shared = column.kind == Kind::Bytes && !rest.is_empty();
    decode(first)
        .filter(|it| is_shared && rest.iter().all(|view| decode(view).as_ref() == Some(it)))
}

/// Finds the lists that each `Follow` names.
fn tie(lists: &mut [List], columns: &Schema) -> Result<()> {
    for at in 0..lists.len() {
        let Some(follow) = follows(&lists[at].steps).next().cloned() else { continue };
        let name = lists[at].name.clone();
        let refuse =
            |problem: String| Error::usage(format!("cannot apply Follow to {name:?}: {problem}"));
        if follows(&lists[at].steps).count() > 1 {
            return Err(refuse("a list may have only one".into()));
        }
        let find = |lists: &[List], other: &str| {
            lists.iter().position(|list| list.name == other).ok_or_else(|| {
                if columns.position(other).is_ok() {
                    return refuse(format!("views replace {other:?}, so name one of them"));
                }
                let known = lists.iter().map(|list| list.name.clone()).collect();
                Error::NoColumn { name: other.into(), known }
            })
        };
        let leader = find(lists, &follow.column)?;
        if let Some(further) = follows(&lists[leader].steps).next() {
            let (first, second) = (&follow.column, &further.column);
            return Err(refuse(format!("{first:?} follows {second:?}, and so cannot lead")));
        }
        (lists[at].leader, lists[leader].is_followed) = (Some(leader), true);
        for label in &follow.labels {
            let labels = find(lists, label)?;
            if lists[labels].boxes.replace(at).is_some() {
                return Err(refuse(format!(
                    "{label:?} is named as labels twice; Views can make a copy for each"
                )));
            }
        }
    }
    let leads =
        |list: &&List| list.is_followed || follows(&list.steps).any(|it| !it.labels.is_empty());
    match lists.iter().filter(leads).find(|list| list.boxes.is_some()) {
        Some(List { name, .. }) => Err(Error::usage(format!(
            "{name:?} cannot be among the labels of boxes, since it is followed or has labels itself"
        ))),
        None => Ok(()),
    }
}
