//! `group_by_length` and `max_tokens`: from a loader's options to its grouped order.

use super::{Dataset, LoaderOptions};
use crate::error::{Count, Error, Result, require};
use crate::memory;
use crate::order::{Budget, Groups, Last, Mode, Rule, Steps};
use crate::transform::{Compose, PadSequence, Transform};

/// Lengths are read this many at a time.
const STEP: u64 = 1 << 18;

pub(super) struct Grouping {
    pub(super) groups: Groups,
    /// Identifies the lengths. A column can be replaced while its dataset keeps its identity.
    pub(super) digest: blake3::Hash,
}

impl Grouping {
    /// `None` unless the options ask for one. Their transforms must have been checked.
    pub(super) fn new(
        dataset: &Dataset,
        options: &LoaderOptions,
        mode: &Mode,
        steps: &Steps,
    ) -> Result<Option<Self>> {
        let budget = budget(options, mode)?;
        let Some(name) = &options.group_by_length else { return Ok(None) };
        let column = dataset.column_with_lengths(name)?;
        let what = format!("the lengths of {}", Count(dataset.rows, "row"));
        let remedy = "group a smaller dataset, and give its loader epochs";
        let mut lengths: Vec<u32> = memory::list(dataset.rows, what, remedy)?;
        let mut hasher = blake3::Hasher::new();
        for start in (0..dataset.rows).step_by(STEP as usize) {
            let some = dataset.lengths_in(column, start..dataset.rows.min(start + STEP))?;
            lengths.extend(some.iter().map(|&length| length.try_into().unwrap_or(u32::MAX)));
            hasher.update(bytemuck::cast_slice(&lengths[start as usize..]));
        }
        if let Some(budget) = &budget {
            check_rows_fit(name, &lengths, budget)?;
        }
        let rule = Rule { round: steps.stride(), budget, drop: steps.last == Last::Drop };
        let groups = Groups::new(lengths, mode.clone(), options.seed, rule)?;
        Ok(Some(Self { groups, digest: hasher.finalize() }))
    }
}

fn budget(options: &LoaderOptions, mode: &Mode) -> Result<Option<Budget>> {
    let Some(max_tokens) = options.max_tokens else { return Ok(None) };
    let Some(column) = &options.group_by_length else {
        return Err(Error::usage(
            "max_tokens needs group_by_length, to name the column whose items it counts",
        ));
    };
    require(
        options.batch_size == LoaderOptions::default().batch_size,
        "give batch_size or max_tokens, not both",
    )?;
    require((1..1 << 31).contains(&max_tokens), "max_tokens must be 1 to 2^31 - 1")?;
    require(
        !matches!(mode, Mode::Weighted(_)),
        "weights and balance draw other rows in each epoch, so under max_tokens its steps could \
         not be counted; give batch_size instead, or repeat rows with subset or mix",
    )?;
    let pads = paddings(options.transforms.get(column).map_or(&[], |it| it));
    let budget = |pad: &PadSequence| Budget {
        max_tokens: max_tokens as u32,
        multiple_of: pad.multiple_of as u32,
        min_length: pad.length.map_or(1, |length| length as u32),
        max_length: pad.limit().map_or(u32::MAX, |length| length as u32),
    };
    let first = budget(pads.first().unwrap_or(&PadSequence::default()));
    require(
        pads.iter().all(|pad| budget(pad) == first),
        "max_tokens counts one padded length, so give the PadSequence of each view the same lengths",
    )?;
    Ok(Some(first))
}

/// Each `PadSequence` of a column's list, and of its views.
fn paddings(steps: &[Transform]) -> Vec<PadSequence> {
    let each = Compose::flatten(steps).into_iter().flat_map(|step| match step {
        Transform::PadSequence(pad) => vec![pad],
        Transform::Views(it) => it.views.iter().flat_map(|view| paddings(&view.1)).collect(),
        _ => Vec::new(),
    });
    each.collect()
}

/// Fails, naming the longest row, if any is over the budget by itself.
fn check_rows_fit(column: &str, lengths: &[u32], budget: &Budget) -> Result<()> {
    let max_tokens = u64::from(budget.max_tokens);
    let is_over = |length: u32| budget.padded(length.into()) > max_tokens;
    let Some(longest) = lengths.iter().copied().max().filter(|&it| is_over(it)) else {
        return Ok(());
    };
    let row = lengths.iter().position(|&length| length == longest).unwrap_or(0);
    let over = Count(lengths.iter().filter(|&&length| is_over(length)).count() as u64, "row");
    let padded = budget.padded(longest.into());
    let mut problem = format!("it has {}", Count(longest, "item"));
    if padded != u64::from(longest) {
        problem += &format!(", which PadSequence makes {padded}");
    }
    problem += &format!(
        ", and max_tokens is {max_tokens} ({over} {} over it); raise that to {padded}",
        over.agree("is", "are")
    );
    let most = max_tokens - max_tokens % u64::from(budget.multiple_of);
    if most >= budget.min_length.into() {
        problem += &format!(", or load ds.subset(ds[{column:?}].lengths <= {most})");
    }
    Err(Error::row(column, row as u64, problem))
}
