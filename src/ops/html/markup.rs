//! The elements that fragments are made of. Users' text enters them only through [`text`].

use std::fmt::Display;

use arrow_cast::base64::{BASE64_STANDARD, Engine};

use crate::error::is_unprintable;

/// The colour of bars.
pub(super) const BLUE: &str = "#4c8fd6";
/// A name is cut after this many characters.
pub(super) const NAME_WIDTH: usize = 40;

/// Whether a character takes no room, or breaks or turns a line. Joiners are part of spelling.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}' | '\u{2029}' | '\u{2060}'..='\u{206f}' | '\u{e0000}'..='\u{e007f}')
}

/// The first `width` characters of any text, as they are spelt. It is no value for an attribute.
pub(super) fn text(text: &str, width: usize) -> String {
    let (mut html, mut left) = (String::from("<bdi>"), width);
    for c in text.chars() {
        if left == 0 {
            html.push('…');
            break;
        }
        if is_unprintable(c) || is_invisible(c) {
            left = left.saturating_sub(c.escape_default().len());
            c.escape_default().for_each(|c| push(&mut html, c));
        } else {
            left -= 1;
            push(&mut html, c);
        }
    }
    html + "</bdi>"
}

fn push(html: &mut String, c: char) {
    match c {
        '&' => html.push_str("&amp;"),
        '<' => html.push_str("&lt;"),
        '>' => html.push_str("&gt;"),
        // No typesetter finds a formula whose delimiter is in an element of its own.
        '$' => html.push_str("<span>$</span>"),
        '\\' => html.push_str("<span>\\</span>"),
        c => html.push(c),
    }
}

pub(super) fn faint(html: impl Display) -> String {
    format!("<span style=\"opacity:.7;font-weight:normal\">{html}</span>")
}

/// A remark after a value.
pub(super) fn aside(html: impl Display) -> String {
    faint(format!("({html})"))
}

/// Stands where something cannot be shown.
pub(super) fn warning(html: impl Display) -> String {
    format!("<i style=\"border-left:3px solid #e08a1e;padding-left:.4em\">{html}</i>")
}

pub(super) fn line(html: impl Display) -> String {
    format!("<div style=\"margin:.3em 0\">{html}</div>")
}

/// A count with its thousands set apart, and its noun.
pub(super) fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

pub(super) fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

pub(super) fn image(subtype: &str, file: &[u8], [width, height]: [usize; 2], alt: &str) -> String {
    format!(
        "<img alt=\"{alt}\" width=\"{width}\" height=\"{height}\" \
        style=\"max-width:none;margin:0;vertical-align:middle\" \
        src=\"data:image/{subtype};base64,{}\">",
        BASE64_STANDARD.encode(file)
    )
}

#[derive(Clone, Copy)]
pub(super) enum Align {
    Left,
    Right,
    /// On the left, in a column that is as wide as its text up to a limit.
    Wrapped,
}

/// One cell of a table. `tag` is `td` or `th`.
pub(super) fn cell(tag: &str, align: Align, html: impl Display) -> String {
    let side = if matches!(align, Align::Right) { "right" } else { "left" };
    let flow = match align {
        Align::Wrapped => {
            "width:max-content;max-width:26em;white-space:pre-wrap;word-wrap:break-word"
        }
        _ => "white-space:nowrap",
    };
    // Stacked accents would otherwise reach into other cells.
    format!(
        "<{tag} style=\"text-align:{side};padding:.25em .6em;max-width:none\">\
        <div style=\"{flow};overflow:hidden\">{html}</div></{tag}>"
    )
}

/// A table that scrolls if it is too wide. The header and each row are cells, joined.
pub(super) fn table(header: &str, rows: impl IntoIterator<Item = String>) -> String {
    let rows = String::from_iter(rows.into_iter().map(|row| format!("<tr>{row}</tr>")));
    format!(
        "<div style=\"overflow-x:auto\">\
        <table style=\"border-collapse:collapse;table-layout:auto;width:auto;margin:.3em 0\">\
        <thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table></div>"
    )
}

/// The whole of what is shown. The classes keep MathJax out.
pub(super) fn fragment(html: &str) -> String {
    format!("<div class=\"rowmap tex2jax_ignore mathjax_ignore\" dir=\"ltr\">{html}</div>")
}
