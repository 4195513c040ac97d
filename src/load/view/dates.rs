//! Text that spells dates, and whether its byte order is their order in time.

use crate::error::{Error, Result};

const MONTHS: &str =
    "january february march april may june july august september october november december";

/// Refuses to sort a column whose texts are all dates, if any would be out of its place in time.
pub(super) fn check_sortable<'a>(
    column: &str,
    texts: impl Iterator<Item = &'a [u8]>,
) -> Result<()> {
    let mut misplaced: Option<&str> = None;
    for text in texts.map(<[u8]>::trim_ascii).filter(|text| !text.is_empty()) {
        let Ok(text) = str::from_utf8(text) else { return Ok(()) };
        match sorts_by_time(text) {
            None => return Ok(()),
            Some(false) => misplaced = Some(misplaced.map_or(text, |other| other.min(text))),
            Some(true) => {}
        }
    }
    misplaced.map_or(Ok(()), |text| {
        Err(Error::usage(format!(
            "the column {column:?} holds dates as text, such as {text:?}, which do not sort by \
             time; parse them with `map` or `add_columns`, and sort by the result"
        )))
    })
}

/// Whether the year comes first and the rest is padded, or `None` if the text begins with no date.
fn sorts_by_time(text: &str) -> Option<bool> {
    let words = text.split(|it: char| !it.is_alphanumeric()).flat_map(|word| {
        // ISO 8601 puts a T between the day and the hour.
        word.splitn(if word.starts_with(|it: char| it.is_ascii_digit()) { 2 } else { 1 }, 'T')
    });
    let words = Vec::from_iter(words.filter(|it| !it.is_empty()).take(8));
    let [first, second, third, time @ ..] = &words[..] else { return None };

    let within = |word: &str, range: std::ops::RangeInclusive<u16>| {
        word.len() <= 4 && word.parse().is_ok_and(|number| range.contains(&number))
    };
    let is_day = |word: &str| word.len() <= 2 && within(word, 1..=31);
    let is_year = |word: &str| within(word, 1000..=2999);
    let is_month_name = |word: &str| {
        let mut starts = MONTHS.split(' ').filter_map(|month| month.get(..word.len()));
        word.len() >= 3 && starts.any(|start| start.eq_ignore_ascii_case(word))
    };

    if is_year(first) && (within(second, 1..=12) || is_month_name(second)) && is_day(third) {
        let hour = time.first().filter(|hour| within(hour, 0..=24));
        let is_padded = [second, third].into_iter().chain(hour).all(|word| word.len() >= 2);
        let has_noon = time.iter().any(|it| ["am", "pm"].contains(&&*it.to_ascii_lowercase()));
        return Some(is_padded && !has_noon && !is_month_name(second));
    }
    let has_name = is_month_name(first) && is_day(second) || is_day(first) && is_month_name(second);
    // A short year needs a slash or a month's name, since 1.2.10 is as likely a version.
    let is_short_year =
        third.len() == 2 && within(third, 0..=99) && (has_name || text.contains('/'));
    let has_day_and_month = has_name || is_day(first) && is_day(second);
    (has_day_and_month && (is_year(third) || is_short_year)).then_some(false)
}
