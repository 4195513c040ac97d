//! Datasets and statistics as fragments of HTML, for notebooks.
//!
//! A fragment has no script, no style sheet and no link, so it survives the sanitiser of a notebook
//! that is not trusted. Its text takes the page's colour, and its own colours suit any background.

mod cells;
mod dataset;
mod markup;
mod stats;
