//! Mirroring.

use serde::{Deserialize, Serialize};

use super::options::check_amount;
use super::{Canvas, Step};
use crate::decode::Size;
use crate::random::Stream;

macro_rules! flip {
    ($(#[$doc:meta])* $name:ident, $method:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            /// The chance of a flip. 0.5 by default.
            pub p: f64,
        }

        impl $name {
            /// Flips with this chance.
            pub fn new(p: f64) -> Self {
                Self { p }
            }

            pub(super) fn happens(self, draws: &mut Stream) -> bool {
                draws.unit() < self.p
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new(0.5)
            }
        }

        impl Step for $name {
            fn output_size(&self, size: Option<Size>, _: usize) -> Result<Option<Size>, String> {
                check_amount("p", self.p, 1.0).map(|()| size)
            }

            fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
                if self.happens(draws) {
                    canvas.$method();
                }
                Ok(())
            }
        }
    };
}

flip! {
    /// Swaps left and right in some images.
    RandomHorizontalFlip, mirror
}

flip! {
    /// Swaps top and bottom in some images.
    RandomVerticalFlip, turn_upside_down
}
