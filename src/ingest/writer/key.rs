//! Whether a cache already holds the rows that a program's key stands for. This takes no lock.

use crate::error::Result;
use crate::ingest::Ingest;
use crate::ingest::clock::wait_for_clock_tick;
use crate::ingest::current::Current;
use crate::ingest::freshness::Stale;
use crate::ingest::inputs;
use crate::ingest::twins::Twins;
use crate::source::IngestOptions;
use crate::storage::Folder;

pub(super) enum Lookup {
    /// An ingest that has nothing to write.
    Fresh(Ingest),
    /// The rows must be written. Where there is a key and a cache, this says why.
    Write(Option<Stale>),
}

pub(super) fn look_up(cache: &Folder, options: &IngestOptions) -> Result<Lookup> {
    let Some(key) = &options.key else { return Ok(Lookup::Write(None)) };
    let inputs = inputs::list(&[], cache, options)?.inputs;
    wait_for_clock_tick(inputs.label_files.iter(), &options.progress)?;
    let Some(current) = Current::before(cache, options.append)? else {
        return Ok(Lookup::Write(None));
    };
    let (stale, warning) = if options.append {
        let is_held = current.provenance.ingests.iter().any(|it| it.inputs.key == options.key);
        (
            (!is_held).then(|| Stale::new(format_args!("the key {key:?} is not yet in it"))),
            Some(format!(
                "the cache already holds the key {key:?}, so its rows were not added again"
            )),
        )
    } else {
        (current.staleness(&inputs, options, &mut Twins::default())?, None)
    };
    Ok(match stale {
        None => Lookup::Fresh(Ingest::fresh(current.version, Vec::from_iter(warning))),
        stale => Lookup::Write(stale),
    })
}
