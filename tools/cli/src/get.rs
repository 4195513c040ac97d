//! `rowmap get`.

use crate::output::{Failure, Result};

/// Not built yet
#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_: Args) -> Result {
    Err(Failure::Usage("not built yet".into()))
}
