//! Statistics as text for a terminal, and the choice of what to show, which HTML shares.

use std::cmp::Reverse;
use std::fmt::{self, Formatter};

use super::{ClassCount, FlaggedRows, Histogram, Stats};
use crate::error::{Count, printable};

const SHOWN_CHANNELS: usize = 32;
const SHOWN_CLASSES: usize = 20;
const SHOWN_ROWS: usize = 5;
const NAME_WIDTH: usize = 32;
const BAR_WIDTH: f64 = 30.0;
const HISTOGRAM_WIDTH: usize = 40;

/// One line of the table of channels.
pub(in crate::ops) struct ChannelLine {
    pub(in crate::ops) name: String,
    /// Those under the first of [`Stats::headings`].
    pub(in crate::ops) cells: Vec<String>,
    /// The channel, if the line is about just one.
    pub(in crate::ops) channel: Option<usize>,
}

/// A table of the first channels, a bar chart of the commonest classes, and the flagged rows.
impl fmt::Display for Stats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}, {}", printable(&self.column), self.r#type, Count(self.rows, "row"))?;
        self.channel_table(f)?;
        self.class_chart(f)?;
        self.flagged().into_iter().try_for_each(|(what, rows)| flagged(f, what, rows))
    }
}

impl Stats {
    pub(in crate::ops) fn flagged(&self) -> [(&'static str, &FlaggedRows); 4] {
        [
            ("null", &self.null_rows),
            ("all-zero or empty", &self.blank_rows),
            ("out-of-range", &self.out_of_range_rows),
            ("undecodable", &self.undecodable_rows),
        ]
    }

    pub(in crate::ops) fn headings(&self) -> Vec<String> {
        let fixed = ["min", "max", "mean", "std", "NaNs"].map(String::from);
        let percents = self.quantiles.iter().map(|it| format!("{}%", number(100.0 * it.q)));
        fixed.into_iter().chain(percents).collect()
    }

    /// The first `most` channels, how many more there are, and all together.
    pub(in crate::ops) fn channel_lines(&self, most: usize) -> Vec<ChannelLine> {
        let line = |name, mut summary: [f64; 4], count: u64, nans: u64, channel: Option<usize>| {
            if count == 0 {
                summary[2..].fill(f64::NAN);
            }
            let mut cells = [&summary.map(number)[..], &[nans.to_string()]].concat();
            if let Some(at) = channel {
                cells.extend(self.quantiles.iter().map(|quantile| number(quantile.values[at])));
            }
            ChannelLine { name, cells, channel }
        };
        let (channels, mut lines) = (self.mean.len(), Vec::new());
        let listed = if channels > 1 || !self.fields.is_empty() { channels } else { 0 };
        for at in 0..listed.min(most) {
            let name = self.fields.get(at).map_or(at.to_string(), |name| short(name));
            let summary = [self.min[at], self.max[at], self.mean[at], self.std[at]];
            lines.push(line(name, summary, self.count[at], self.nans[at], Some(at)));
        }
        if listed > most {
            let name = format!("({} more)", listed - most);
            lines.push(ChannelLine { name, cells: Vec::new(), channel: None });
        }
        if listed != 1 {
            let (all, only) = (&self.overall, (channels == 1).then_some(0));
            lines.push(line("all".into(), all.summary(), all.finite, all.nans, only));
        }
        lines
    }

    /// All classes if they are few, or else the commonest and the rest, by falling count.
    pub(in crate::ops) fn shown_classes(&self) -> (Vec<&ClassCount>, Vec<&ClassCount>) {
        let mut shown = Vec::from_iter(&self.class_counts);
        if shown.len() > SHOWN_CLASSES {
            shown.sort_by_key(|class| Reverse(class.count));
        }
        let rest = shown.split_off(shown.len().min(SHOWN_CLASSES));
        (shown, rest)
    }

    fn channel_table(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.mean.is_empty() {
            return Ok(());
        }
        let mut lines = self.channel_lines(SHOWN_CHANNELS);
        lines.insert(0, ChannelLine { name: String::new(), cells: self.headings(), channel: None });
        let width = lines.iter().map(|line| line.name.chars().count()).max().unwrap_or(0);
        for ChannelLine { name, cells, channel } in lines {
            let cells = String::from_iter(cells.iter().map(|cell| format!(" {cell:>12}")));
            let chart = channel.and_then(|at| self.histograms.get(at)).map(blocks);
            let line = format!("{name:width$}{cells}  {}", chart.unwrap_or_default());
            write!(f, "\n  {}", line.trim_end())?;
        }
        Ok(())
    }

    fn class_chart(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.shown_classes();
        let name = |class: &ClassCount| match &class.name {
            Some(name) => format!("{} {}", class.id, short(name)),
            None => class.id.to_string(),
        };
        let width = shown.iter().map(|class| name(class).chars().count()).max().unwrap_or(0);
        let most = shown.iter().map(|class| class.count).max().unwrap_or(0).max(1);
        let all = self.class_counts.iter().map(|class| class.count).sum::<u64>().max(1);
        if !shown.is_empty() {
            write!(f, "\n  classes: {}", self.class_counts.len())?;
        }
        for class in shown {
            let (count, digits) = (class.count, most.to_string().len());
            let bar = "█".repeat((count as f64 / most as f64 * BAR_WIDTH).ceil() as usize);
            let percent = count as f64 / all as f64 * 100.0;
            let line = format!("{:width$}  {count:digits$} {percent:5.1}%  {bar}", name(class));
            write!(f, "\n    {}", line.trim_end())?;
        }
        match rest.last() {
            Some(rarest) => write!(f, "\n    ({} more, down to {})", rest.len(), rarest.count),
            None => Ok(()),
        }
    }
}

/// A histogram in one line. Only an empty bin is blank.
fn blocks(histogram: &Histogram) -> String {
    const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    histogram.bars(HISTOGRAM_WIDTH).iter().map(|bar| BLOCKS[(bar * 8.0).ceil() as usize]).collect()
}

fn flagged(f: &mut Formatter<'_>, what: &str, rows: &FlaggedRows) -> fmt::Result {
    if rows.count == 0 {
        return Ok(());
    }
    let first = Vec::from_iter(rows.first.iter().take(SHOWN_ROWS).map(u64::to_string)).join(", ");
    let more = if rows.count > SHOWN_ROWS as u64 { ", ..." } else { "" };
    write!(f, "\n  {what} rows: {} (at {first}{more})", rows.count)
}

fn short(name: &str) -> String {
    let name = printable(name);
    match name.char_indices().nth(NAME_WIDTH) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name,
    }
}

/// Whole numbers in full, and others to six significant digits.
pub(in crate::ops) fn number(value: f64) -> String {
    if value.is_nan() {
        "-".into()
    } else if value.fract() == 0.0 && value.abs() < 1e11 {
        format!("{value}")
    } else {
        let short = format!("{value:.5e}");
        let rounded = short.parse().unwrap_or(value);
        if (1e-3..1e11).contains(&value.abs()) { rounded.to_string() } else { short }
    }
}
