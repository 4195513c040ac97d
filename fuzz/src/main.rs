//! The fuzzer of every target, which `fuzz/run` builds and starts. `FUZZ_TARGET` names the target.
//!
//! With `FUZZ_FINDINGS` set to a folder, an input that panics is saved there and the run goes on.
#![no_main]

use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::{env, fs, panic};

use libfuzzer_sys::{Corpus, fuzz_target};

/// How many inputs are saved for each line that panics.
const SAMPLES: usize = 16;

static TARGET: LazyLock<String> = LazyLock::new(|| env::var("FUZZ_TARGET").expect("FUZZ_TARGET"));
static FINDINGS: LazyLock<Option<String>> = LazyLock::new(|| env::var("FUZZ_FINDINGS").ok());
/// The file and line of this input's first panic.
static PANICKED_AT: Mutex<Option<String>> = Mutex::new(None);

/// Replaces libFuzzer's hook, which aborts even where rowmap would catch the panic.
fn let_panics_unwind() {
    drop(panic::take_hook());
    if FINDINGS.is_some() {
        panic::set_hook(Box::new(|info| {
            let at = info.location().unwrap();
            let file = at.file().rsplit('/').take(4).collect::<Vec<_>>().join("-");
            PANICKED_AT.lock().unwrap().get_or_insert(format!("{}-{file}", at.line()));
        }));
    }
}

fn run(input: &[u8]) {
    match TARGET.as_str() {
        "jpeg" => rowmap::fuzz_jpeg(input),
        target => rowmap_fuzz::run(target, input),
    }
}

fuzz_target!(init: let_panics_unwind(), |input: &[u8]| -> Corpus {
    let Some(folder) = &*FINDINGS else {
        run(input);
        return Corpus::Keep;
    };
    let escaped = panic::catch_unwind(|| run(input)).is_err();
    if let Some(place) = PANICKED_AT.lock().unwrap().take() {
        let kind = if escaped { "panic" } else { "caught" };
        let name = format!("{kind}-{place}-{}", input.len() % SAMPLES);
        fs::write(Path::new(folder).join(name), input).unwrap();
    }
    if escaped { Corpus::Reject } else { Corpus::Keep }
});
