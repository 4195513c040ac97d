#![no_main]

use rowmap_fuzz::{let_panics_unwind, run};

libfuzzer_sys::fuzz_target!(init: let_panics_unwind(), |input: &[u8]| run("index", input));
