//! A column's statistics, with histograms and a bar for each class.

use std::iter::repeat;

use super::cells::trimmed;
use super::markup::{
    self, Align, BLUE, NAME_WIDTH, aside, cell, counted, faint, grouped, line, text,
};
use crate::ops::stats::{ChannelLine, ClassCount, FlaggedRows, Histogram, Stats, number};

const CHANNELS: usize = 12;
const QUANTILES: usize = 12;
const SHOWN_ROWS: usize = 5;
const TYPE_WIDTH: usize = 80;
const BAR_PIXELS: f64 = 200.0;
const CHART_PIXELS: [usize; 2] = [200, 40];

impl Stats {
    /// What it prints, for a notebook: a table of the first channels, with their histograms if
    /// those were asked for, a bar chart of the commonest classes, and the flagged rows.
    pub fn to_html(&self) -> String {
        let about =
            format!("{}, {}", text(&self.r#type, TYPE_WIDTH), counted(self.rows, "row", "rows"));
        let mut html = line(format!("<b>{}</b> {}", text(&self.column, NAME_WIDTH), faint(about)));
        // The mean of ids that stand for names says nothing.
        let has_names = self.class_counts.iter().any(|class| class.name.is_some());
        if !self.mean.is_empty() && (!has_names || !self.quantiles.is_empty()) {
            html += &self.channels_html();
        }
        // A histogram says more than the commonest few of many integers.
        let is_histogram_better = !has_names && !self.histograms.is_empty();
        let (shown, rest) = self.shown_classes();
        if !shown.is_empty() && (rest.is_empty() || !is_histogram_better) {
            html += &self.classes_html(&shown, &rest);
        }
        let flagged = Vec::from_iter(self.flagged().into_iter().filter_map(flagged));
        if self.mean.is_empty() && flagged.is_empty() {
            html += &line(faint("No row is null or empty."));
        }
        html.extend(flagged);
        markup::fragment(&html)
    }

    fn channels_html(&self) -> String {
        let mut headings = self.headings();
        headings.truncate(headings.len() - self.quantiles.len().saturating_sub(QUANTILES));
        let row = |tag, name: String, numbers: Vec<String>, chart: String| {
            let mut row = cell("th", Align::Left, name);
            let numbers = numbers.into_iter().chain(repeat(String::new())).take(headings.len());
            row.extend(numbers.map(|number| cell(tag, Align::Right, number)));
            row.extend((!self.histograms.is_empty()).then(|| cell(tag, Align::Left, chart)));
            row
        };
        let header = row("th", String::new(), headings.clone(), "histogram".into());
        let rows = self.channel_lines(CHANNELS).into_iter().map(|it| {
            let ChannelLine { name, cells, channel } = it;
            let chart = channel.and_then(|at| self.histograms.get(at)).map(histogram);
            let numbers = cells.iter().map(|number| trimmed(number)).collect();
            row("td", text(&name, NAME_WIDTH), numbers, chart.unwrap_or_default())
        });
        let mut html = markup::table(&header, rows);
        if let more @ 1.. = self.quantiles.len().saturating_sub(QUANTILES) {
            html += &line(faint(counted(more as u64, "more quantile", "more quantiles")));
        }
        if self.histograms.is_empty() && self.class_counts.is_empty() {
            html += &line(faint("For a histogram, give <code>bins=40</code>."));
        }
        html
    }

    fn classes_html(&self, shown: &[&ClassCount], rest: &[&ClassCount]) -> String {
        let most = shown.iter().map(|class| class.count).max().unwrap_or(0).max(1);
        let all = self.class_counts.iter().map(|class| class.count).sum::<u64>().max(1);
        let row = |class: &&ClassCount| {
            let ClassCount { id, name, count } = class;
            let name =
                name.as_ref().map(|name| format!("{} {}", text(name, NAME_WIDTH), aside(id)));
            let width = (*count as f64 / most as f64 * BAR_PIXELS).ceil();
            let bar = format!("<div style=\"width:{width}px;height:1em;background:{BLUE}\"></div>");
            [
                cell("td", Align::Left, name.unwrap_or_else(|| id.to_string())),
                cell("td", Align::Right, grouped(*count)),
                cell("td", Align::Right, share(*count, all)),
                cell("td", Align::Left, bar),
            ]
            .concat()
        };
        let has_names = shown.iter().any(|class| class.name.is_some());
        let (one, many) = if has_names { ("class", "classes") } else { ("value", "values") };
        let header = [
            cell("th", Align::Left, counted(self.class_counts.len() as u64, one, many)),
            cell("th", Align::Right, "count"),
            cell("th", Align::Right, "share"),
            cell("th", Align::Left, ""),
        ];
        let more = rest.last().map(|rarest| {
            let [rest, least] = [rest.len() as u64, rarest.count].map(grouped);
            line(faint(format!("{rest} more, down to a count of {least}")))
        });
        markup::table(&header.concat(), shown.iter().map(row)) + &more.unwrap_or_default()
    }
}

fn share(count: u64, all: u64) -> String {
    match count as f64 / all as f64 * 100.0 {
        percent if count > 0 && percent < 0.05 => "&lt;0.1%".into(),
        percent => format!("{percent:.1}%"),
    }
}

/// A picture of the bins, between the ends of their range.
fn histogram(histogram: &Histogram) -> String {
    let [width, height] = CHART_PIXELS;
    let bars = histogram.bars(width / 2);
    let outline =
        bars.iter().map(|bar| format!("V{}h1", height as f64 - (bar * height as f64).ceil()));
    let svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {} {height}' preserveAspectRatio='none'>\
        <path fill='#888' fill-opacity='.15' d='M0 0H{0}V{height}H0'/>\
        <path fill='{BLUE}' d='M0 {height}{}V{height}'/></svg>",
        bars.len(),
        String::from_iter(outline)
    );
    let [low, high] = [0, histogram.counts.len()].map(|at| trimmed(&number(histogram.edges[at])));
    format!(
        "{}<div style=\"width:{width}px;font-size:85%;line-height:1.3;opacity:.7\">\
        <span style=\"float:right\">{high}</span>{low}</div>",
        markup::image("svg+xml", svg.as_bytes(), CHART_PIXELS, "histogram")
    )
}

fn flagged((what, rows): (&str, &FlaggedRows)) -> Option<String> {
    let first = Vec::from_iter(rows.first.iter().take(SHOWN_ROWS).map(u64::to_string)).join(", ");
    let more = if rows.count > SHOWN_ROWS as u64 { ", …" } else { "" };
    let count = counted(rows.count, &format!("{what} row"), &format!("{what} rows"));
    (rows.count > 0).then(|| line(markup::warning(format!("{count}, at {first}{more}"))))
}
