//! Mixtures: an endless stream of batches from several datasets, in shares that may change.

mod loader;
mod options;
mod pass;
mod place;
mod plan;
mod stage;
mod state;
mod widen;

use std::fmt;
use std::sync::Arc;

pub use loader::{Drawn, MixtureLoader};
pub use options::MixtureOptions;
pub use pass::MixtureBatches;
pub use state::{MixtureState, SourceState};

use super::{Dataset, concat};
use crate::error::{Count, Error, Result, require};
use crate::order::MAX_SOURCES;
use crate::schema::{Column, Names};

/// Named datasets, and the weights in which a loader first draws from them. Clones are cheap.
///
/// ```no_run
/// use rowmap::{Mixture, MixtureOptions, open};
///
/// let sources = [("web", open("web.rowmap")?), ("code", open("code.rowmap")?)];
/// let mixture = Mixture::new(&sources, &[("web", 0.7), ("code", 0.3)])?;
/// let loader = mixture.loader(&MixtureOptions::new(8).seed(1))?;
/// for batch in loader.iter().take(1000) {
///     println!("{:?}", batch?.source());
/// }
/// loader.set_weights(&[("web", 0.4), ("code", 0.6)])?;
/// # Ok::<(), rowmap::Error>(())
/// ```
#[derive(Clone)]
pub struct Mixture {
    names: Arc<Names>,
    sources: Arc<[Dataset]>,
    weights: Arc<[f64]>,
    /// The sources' rows, one source after another.
    joined: Dataset,
}

impl Mixture {
    /// The sources need the same columns and classes, except that integers of different types
    /// widen to one that holds them all. Each needs one weight, which may be 0.
    pub fn new(
        sources: &[(impl AsRef<str>, Dataset)],
        weights: &[(impl AsRef<str>, f64)],
    ) -> Result<Self> {
        require((1..=MAX_SOURCES).contains(&sources.len()), "a mixture has 1 to 65536 sources")?;
        let names = Names::new(sources.iter().map(|(name, _)| name.as_ref().into()).collect());
        let sources = Arc::<[_]>::from_iter(sources.iter().map(|(_, source)| source.clone()));
        for (at, (name, source)) in names.iter().zip(&*sources).enumerate() {
            if names.find(name) != Some(at) {
                return Err(Error::usage(format!("two sources are named {name:?}")));
            } else if source.is_empty() {
                return Err(Error::usage(format!("source {name:?} has no rows; leave it out")));
            }
        }
        let weights = in_order(&names, weights)?.into();
        let joined = join(&names, &widen::to_common_types(&sources))?;
        Ok(Self { names: names.into(), sources, weights, joined })
    }

    /// The sources' names, in the order by which [`Batch::source`](crate::Batch::source) numbers them.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The sources, in that order.
    pub fn sources(&self) -> &[Dataset] {
        &self.sources
    }

    /// Their weights, in that order.
    pub fn weights(&self) -> &[f64] {
        &self.weights
    }

    /// The columns that the sources share, in the order of the first one's.
    pub fn columns(&self) -> &[Column] {
        self.joined.columns()
    }
}

/// The sources' concatenation. An error names the first that differs from the first of all.
fn join(names: &[String], sources: &[Dataset]) -> Result<Dataset> {
    concat(sources).map_err(|error| {
        let differs = |(name, source): (&String, &Dataset)| {
            let Err(Error::Mismatch { what, expected, actual }) =
                concat(&[sources[0].clone(), source.clone()])
            else {
                return None;
            };
            let what = format!("{what}, in source {name:?} against {:?}", names[0]);
            Some(Error::Mismatch { what, expected, actual })
        };
        names.iter().zip(sources).find_map(differs).unwrap_or(error)
    })
}

/// The weights in the order of the names. It fails unless they are fit to draw by.
fn in_order(names: &Names, weights: &[(impl AsRef<str>, f64)]) -> Result<Vec<f64>> {
    let mut found = vec![None; names.len()];
    for (name, weight) in weights {
        let name = name.as_ref();
        let problem = match names.find(name) {
            None => format!("no source is named {name:?}; there are {:?}", &names[..]),
            Some(_) if !(weight.is_finite() && *weight >= 0.0) => {
                format!("weights must be finite and not negative; source {name:?} has {weight}")
            }
            Some(at) if found[at].replace(*weight).is_some() => {
                format!("source {name:?} has two weights")
            }
            Some(_) => continue,
        };
        return Err(Error::usage(problem));
    }
    if let Some(at) = found.iter().position(Option::is_none) {
        let name = &names[at];
        return Err(Error::usage(format!("source {name:?} has no weight; give 0 to leave it out")));
    }
    let weights = Vec::from_iter(found.into_iter().flatten());
    require(weights.iter().any(|&weight| weight > 0.0), "at least one weight must be above 0")?;
    Ok(weights)
}

impl fmt::Debug for Mixture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_SOURCES: usize = 8;
        let (count, all) = (self.names.len(), self.weights.iter().sum::<f64>());
        write!(f, "Mixture({}", Count(count, "source"))?;
        for at in 0..count.min(SHOWN_SOURCES) {
            let (percent, rows) =
                (self.weights[at] / all * 100.0, Count(self.sources[at].len(), "row"));
            let before = if at == 0 { " (" } else { ", " };
            write!(f, "{before}{percent:.1}% {:?} of {rows}", self.names[at])?;
        }
        write!(f, "{})", if count > SHOWN_SOURCES { ", ..." } else { "" })?;
        self.joined.write_columns(f)?;
        write!(f, ")")
    }
}
