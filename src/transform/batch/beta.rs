//! The symmetric beta distribution, from which a batch's share of each row is drawn.

use std::f64::consts::TAU;

use crate::random::Stream;

/// A draw from Beta(`alpha`, `alpha`).
pub(super) fn beta(alpha: f64, stream: &mut Stream) -> f64 {
    // Gamma(a) is Gamma(a + 1) times U^(1/a). Under a small `alpha` only its logarithm is finite.
    let gammas = gamma(alpha + 1.0, stream) / gamma(alpha + 1.0, stream);
    let units = positive_unit(stream) / positive_unit(stream);
    1.0 / (1.0 + (gammas.ln() + units.ln() / alpha).exp())
}

fn positive_unit(stream: &mut Stream) -> f64 {
    1.0 - stream.unit()
}

/// Marsaglia and Tsang's method for a `shape` of 1 or more, less a factor that `shape` decides.
fn gamma(shape: f64, stream: &mut Stream) -> f64 {
    let d = shape - 1.0 / 3.0;
    loop {
        let normal = (-2.0 * positive_unit(stream).ln()).sqrt() * (TAU * stream.unit()).cos();
        let v = (1.0 + normal / (9.0 * d).sqrt()).powi(3);
        if v > 0.0 && positive_unit(stream).ln() < normal * normal / 2.0 + d * (1.0 - v + v.ln()) {
            return v;
        }
    }
}
