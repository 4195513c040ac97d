//! The tests of the public API: a file for each promise, in one binary, since each binary takes
//! seconds to build. `cargo test -- --ignored` runs the exhaustive sweeps.
#![cfg(feature = "ingest")]
#![allow(clippy::unwrap_used)]

mod common;
#[allow(unreachable_pub, dead_code)]
#[path = "../../fuzz/src/lib.rs"]
mod fuzz_targets;

// This is tests/forge, which the fuzz targets have already brought in.
use fuzz_targets::forge;

mod a_cancelled_job_stops;
mod a_closure_is_a_step;
mod a_closure_runs_ahead;
mod a_key_finds_its_file;
mod a_map_takes_a_closure;
mod a_mixture_resumes_anywhere;
mod a_sampler_chooses_the_batches;
mod a_tag_keeps_its_rows;
mod a_writer_takes_a_programs_rows;
mod added_columns_fill_in;
mod an_open_dataset_gives_its_own_rows;
mod arrays_round_trip;
mod broken_rules_are_refused;
mod compat_matches_worked_examples;
mod damage_is_always_noticed;
mod every_row_once;
mod golden_caches_still_open;
mod kept_fuzz_inputs_still_pass;
mod lent_memory_is_filled;
mod many_shards_stay_within_limits;
mod metrics_compose;
mod metrics_match_worked_examples;
mod nested_rows_come_back;
mod orders_follow_the_spec;
mod packing_keeps_every_token;
mod public_types_have_the_usual_traits;
mod text_options_have_setters;
