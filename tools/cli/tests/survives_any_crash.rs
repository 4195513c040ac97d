//! After any accident a cache is the old one or the new, and a rerun ends as an undisturbed run.
//!
//! `--ignored --nocapture` runs the sweeps and shows the counts.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod faults;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Instant;

use faults::disk::{Call, Disk, Tree, Unsynced, read_tree};
use faults::{FUNCTION, Job, Left, add_columns, jobs, map};

#[test]
#[ignore = "a job that the sweeps run"]
fn a_function_as_a_job() {
    let Ok(arguments) = std::env::var(FUNCTION) else { return };
    let (job, threads) = arguments.split_once(' ').unwrap();
    let done = match job.parse() {
        Ok(step) => add_columns("root/cache".as_ref(), step, threads.parse().unwrap()),
        Err(_) => map(".".as_ref(), job, "new", threads.parse().unwrap()),
    };
    if let Err(error) = done {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

/// A number that looks random, and is the same in every run.
fn draw(key: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

fn has_temporaries(job: &Job) -> bool {
    read_tree(&job.root).keys().any(|path| path.to_string_lossy().contains("rowmap-tmp-"))
}

/// Runs each job once for each of its calls, with the shim's `setting` at that call's number.
fn refuse_each_call(setting: &str, message: &str) {
    let (mut runs, mut refused) = (0, 0);
    for job in jobs() {
        for (number, Call { name, path, .. }) in job.calls.iter().enumerate() {
            job.reset(&job.before);
            let done = job.command(1).env(setting, number.to_string()).output().unwrap();
            let stderr = String::from_utf8_lossy(&done.stderr);
            let accident = format!("{setting} at call {number}, {name} {path:?}: {stderr}");
            // The copy of a replaced index is renamed only to be removed, which can be left to `gc`.
            let needs_space = ["write", "sync", "rename"].contains(&&name[..])
                && path.extension().is_none_or(|it| it != "provenance");
            assert!(!needs_space || !has_temporaries(&job), "{accident}");
            let left = job.recover(&accident);
            if done.status.success() {
                assert!(!needs_space && left == Left::New, "{accident}");
            } else {
                assert!(done.status.code() == Some(1) && stderr.contains(message), "{accident}");
                refused += 1;
            }
            runs += 1;
        }
    }
    println!("{setting}: {runs} runs, of which {refused} ended in an error");
}

#[test]
#[ignore = "an exhaustive sweep"]
fn any_call_may_fail() {
    refuse_each_call("FAULT_FAIL", "os error 5");
}

#[test]
#[ignore = "an exhaustive sweep"]
fn the_disk_may_fill_at_any_call() {
    refuse_each_call("FAULT_FULL", "os error 28");
}

/// Some of what a power cut could leave now: no pending name, all, the last alone, all but the
/// last, and two draws.
fn outcomes(disk: &Disk, seed: usize) -> [Tree; 7] {
    let last = disk.pending.len().wrapping_sub(1);
    [
        disk.cut(|_| false, Unsynced::Lost),
        disk.cut(|_| true, Unsynced::Lost),
        disk.cut(|_| true, Unsynced::Zeroed),
        disk.cut(|at| at == last, Unsynced::Lost),
        disk.cut(|at| at != last, Unsynced::Lost),
        disk.cut(|at| draw((seed, at, 0)).is_multiple_of(2), Unsynced::Lost),
        disk.cut(|at| !draw((seed, at, 1)).is_multiple_of(4), Unsynced::Zeroed),
    ]
}

#[test]
#[ignore = "an exhaustive sweep"]
fn the_power_may_fail_after_any_call() {
    let (mut cuts, mut states) = (0, 0);
    for job in jobs() {
        let (mut disk, mut seen) = (Disk::new(&job.root, &job.before), BTreeSet::new());
        for (number, call) in job.calls.iter().enumerate() {
            disk.apply(call);
            for tree in outcomes(&disk, number).iter().filter(|tree| seen.insert(draw(tree))) {
                job.reset(tree);
                job.recover(&format!("a power cut after call {number}"));
            }
        }
        assert!(disk.cut(|_| true, Unsynced::Kept) == job.after, "the shim missed a call");
        job.reset(&disk.cut(|_| false, Unsynced::Lost));
        assert_eq!(job.examine(), Ok(Left::New), "{} reported success too soon", job.name);
        (cuts, states) = (cuts + job.calls.len(), states + seen.len());
    }
    println!("power cuts: after {cuts} calls, leaving {states} distinct disks");
}

#[test]
fn the_power_cuts_would_notice_a_missing_sync() {
    let job = Job::new("replace", "arrow");
    for unsynced in ["rowmap-tmp-", "shards", "meta"] {
        let is_dropped = |call: &&Call| {
            let name = call.path.file_name().unwrap().to_string_lossy();
            call.name == "sync" && name.starts_with(unsynced)
        };
        let mut disk = Disk::new(&job.root, &job.before);
        job.calls.iter().filter(|call| !is_dropped(call)).for_each(|call| disk.apply(call));
        job.reset(&disk.cut(|_| false, Unsynced::Lost));
        assert!(job.examine().is_err(), "{unsynced}");
    }
}

#[test]
#[ignore = "an exhaustive sweep"]
fn a_writer_may_be_killed_at_any_time() {
    const KILLS_PER_JOB: usize = 20;
    let (mut kills, mut under_way) = (0, 0);
    for job in jobs() {
        let start = || {
            job.reset(&job.before);
            let pause = 30_000 / job.calls.len();
            let mut command = job.command(2);
            command.env("FAULT_PAUSE", pause.to_string()).stderr(Stdio::null()).spawn().unwrap()
        };
        let clock = Instant::now();
        assert!(start().wait().unwrap().success());
        let (mut span, goal) = (clock.elapsed(), kills + KILLS_PER_JOB);
        for attempt in 0.. {
            let (mut child, wait) = (start(), span.mul_f64((draw(attempt) % 1000) as f64 / 1000.0));
            std::thread::sleep(wait);
            child.kill().unwrap();
            if child.wait().unwrap().signal() != Some(9) {
                // It had finished, so the machine is faster than it was.
                span = wait;
                continue;
            }
            under_way += usize::from(read_tree(&job.root) != job.before);
            job.recover(&format!("a kill after {wait:?}"));
            kills += 1;
            if kills == goal {
                break;
            }
        }
    }
    assert!(under_way > 0);
    println!("kills: {kills}, of which {under_way} came after the first change to the folder");
}
