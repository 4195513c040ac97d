//! Each command that changes a cache, on a tiny one, and the test of what an accident left.

pub(crate) mod disk;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use disk::{Call, Tree, parse_log, read_tree, write_tree};
use rowmap::serde_json::Value as Json;
use rowmap::{AddColumnsOptions, Batch, GcOptions, MapOptions, Rows, TagOptions, VerifyOptions};
use tempfile::TempDir;

pub(crate) struct Job {
    pub(crate) name: String,
    folder: TempDir,
    arguments: Vec<String>,
    /// The cache's parent, which the shim watches.
    pub(crate) root: PathBuf,
    pub(crate) before: Tree,
    /// The files that were damaged to begin with.
    damaged: BTreeSet<PathBuf>,
    /// What an undisturbed run does and leaves, and what `gc` leaves of that.
    pub(crate) calls: Vec<Call>,
    pub(crate) after: Tree,
    tidied: Tree,
}

/// Which version of the cache an accident left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Left {
    Old,
    New,
}

/// Jobs on a cache whose earlier version has a tag. They write nothing that depends on the store.
const TAG_JOBS: [&str; 4] = ["tag", "untag", "tagged append", "tagged gc"];

/// Those on a cache with added columns.
const ADDED_JOBS: [&str; 5] =
    ["add columns", "add rows", "drop columns", "append beside", "discard"];

/// Every job on each store.
pub(crate) fn jobs() -> impl Iterator<Item = Job> {
    let names = ["ingest", "replace", "append", "map", "repair", "gc"];
    names
        .into_iter()
        .flat_map(|name| ["arrow", "parquet"].map(|store| Job::new(name, store)))
        .chain(TAG_JOBS.into_iter().chain(ADDED_JOBS).map(|name| Job::new(name, "arrow")))
}

/// No command runs a function, so the test of this name does, in a process of its own. It takes
/// the step of [`add_columns`] or the store of [`map`].
pub(crate) const FUNCTION: &str = "a_function_as_a_job";

/// Adds two columns to the rows of a cache that are multiples of `step`, last to first.
pub(crate) fn add_columns(cache: &Path, step: usize, threads: usize) -> rowmap::Result<()> {
    let dataset = rowmap::open(cache)?;
    let view =
        dataset.subset((0..dataset.len() as usize).step_by(step).rev().map(|it| it as u64))?;
    let function = |batch: Batch| {
        let data = batch.view::<u8>("data")?;
        Ok([("half", data.mapv(|it| it / 2)), ("third", data.mapv(|it| it / 3))])
    };
    let options = AddColumnsOptions::default().key("parts").batch_size(12).threads(threads);
    view.add_columns(function, &options).map(drop)
}

/// Maps `input` to `root/cache`, in three parts of which the last has two shards.
pub(crate) fn map(folder: &Path, store: &str, key: &str, threads: usize) -> rowmap::Result<()> {
    let options = MapOptions::default().key(key).store(store.parse()?).threads(threads);
    let number = |batch: Batch| {
        let numbers = batch.indices().iter().map(|row| row + key.len() as u64).collect::<Vec<_>>();
        Ok([("number", Rows::cells(numbers)?)])
    };
    let input = rowmap::open(folder.join("input"))?;
    input.map(number, folder.join("root/cache"), &options.batch_size(10).shard_size(100)).map(drop)
}

fn succeed(command: &mut Command) {
    let done = command.output().unwrap();
    assert!(done.status.success(), "{command:?}: {done:?}");
}

impl Job {
    pub(crate) fn new(name: &str, store: &str) -> Self {
        // Thousands of real syncs would take minutes, and prove nothing more.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let root = folder.path().canonicalize().unwrap().join("root");
        fs::create_dir(&root).unwrap();
        let shim = folder.path().join("shim.c");
        fs::write(&shim, include_str!("shim.c")).unwrap();
        let flags = ["-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-o", "shim.so", "shim.c"];
        let compiler = std::env::var_os("TARGET_CC").unwrap_or("cc".into());
        succeed(Command::new(compiler).args(flags).current_dir(&folder));

        let (before, after, tidied) = Default::default();
        let (arguments, damaged, calls) = Default::default();
        let title = format!("{name} ({store})");
        let mut job =
            Self { name: title, folder, arguments, root, before, damaged, calls, after, tidied };
        job.prepare(name, store);
        (job.before, job.damaged) = (read_tree(&job.root), job.damaged_files().unwrap_or_default());

        let log = job.folder.path().join("log");
        succeed(job.command(1).env("FAULT_LOG", &log));
        (job.calls, job.after) = (parse_log(&fs::read(log).unwrap()), read_tree(&job.root));
        assert_eq!(job.damaged_files().unwrap(), BTreeSet::new());
        job.tidied = job.tidy();
        job
    }

    /// Makes the sources and the cache as they are before the job, and chooses its arguments.
    fn prepare(&mut self, name: &str, store: &str) {
        let folder = self.folder.path().to_owned();
        let write_idx = |name: &str, rows: u8, first: u8| {
            let header = [0, 0, 8, 1, 0, 0, 0, rows].into_iter();
            fs::write(folder.join(name), Vec::from_iter(header.chain(first..first + rows)))
                .unwrap();
        };
        for (name, rows, first) in [("a", 40, 0), ("b", 40, 50), ("labels", 80, 100)] {
            write_idx(name, rows, first);
        }
        let ingest = |rest: &str| format!("ingest -o root/cache --store {store} {rest}");
        let (plain, labelled) = ("--shard-size 48 a b", "--shard-size 400 a b --labels labels");
        let line = match name {
            "ingest" => ingest(labelled),
            "append" => {
                self.run(&ingest("a"));
                ingest("b --append")
            }
            _ if ADDED_JOBS.contains(&name) => {
                self.run(&ingest("a"));
                if name != "add columns" {
                    add_columns(&self.cache(), if name == "append beside" { 1 } else { 2 }, 1)
                        .unwrap();
                }
                match name {
                    "add columns" => format!("{FUNCTION} 2"),
                    "add rows" => format!("{FUNCTION} 1"),
                    "drop columns" => "drop-columns root/cache half".into(),
                    "append beside" => ingest("b --append"),
                    _ => {
                        let index = fs::read_to_string(self.cache().join("rowmap.index")).unwrap();
                        let index: Json = index.lines().nth(1).unwrap().parse().unwrap();
                        let shard =
                            index["groups"][0]["shards"][0]["shard"]["name"].as_str().unwrap();
                        fs::write(self.cache().join(format!("shards/{shard}.{store}")), "damaged")
                            .unwrap();
                        "repair root/cache --discard".into()
                    }
                }
            }
            "map" => {
                self.run("ingest -o input a");
                map(&folder, store, "earlier", 1).unwrap();
                format!("{FUNCTION} {store}")
            }
            "repair" => {
                self.run(&ingest(labelled));
                let shards = read_tree(&self.cache().join("shards"));
                fs::write(shards.keys().next().unwrap(), "damaged").unwrap();
                let index = self.cache().join("rowmap.index");
                fs::write(&index, &fs::read(&index).unwrap()[1..]).unwrap();
                "repair root/cache".into()
            }
            _ if TAG_JOBS.contains(&name) => {
                self.run(&ingest("a"));
                let some = rowmap::open(self.cache()).unwrap().subset([7, 3]).unwrap();
                some.tag("kept", &TagOptions::default()).unwrap();
                self.run(&ingest("labels"));
                self.run(&ingest("b"));
                match name {
                    "tag" => "tags root/cache --add new".into(),
                    "untag" => "tags root/cache --delete kept".into(),
                    "tagged append" => ingest("a --append"),
                    _ => "gc root/cache".into(),
                }
            }
            _ => {
                self.run(&ingest(plain));
                write_idx("b", 41, 200);
                if name == "gc" {
                    self.run(&ingest(plain));
                }
                if name == "gc" { "gc root/cache".into() } else { ingest(plain) }
            }
        };
        self.arguments = line.split(' ').map(Into::into).collect();
    }

    fn run(&mut self, line: &str) {
        self.arguments = line.split(' ').map(Into::into).collect();
        succeed(&mut self.command(1));
    }

    fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }

    /// The job under the shim. On one thread, it makes its calls in the same order every time.
    pub(crate) fn command(&self, threads: usize) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rowmap"));
        match &self.arguments[0][..] {
            FUNCTION => {
                command = Command::new(std::env::current_exe().unwrap());
                command.args([FUNCTION, "--exact", "--ignored", "--nocapture"]);
                command.env(FUNCTION, format!("{} {threads}", self.arguments[1]))
            }
            "gc" | "tags" | "drop-columns" => command.args(&self.arguments),
            _ => command.args(&self.arguments).arg(format!("--threads={threads}")),
        };
        command.current_dir(&self.folder).stdout(Stdio::null());
        command.env("LD_PRELOAD", self.folder.path().join("shim.so")).env("FAULT_ROOT", &self.root);
        command
    }

    pub(crate) fn reset(&self, tree: &Tree) {
        write_tree(&self.root, tree);
    }

    fn damaged_files(&self) -> Result<BTreeSet<PathBuf>, String> {
        let found = rowmap::verify(self.cache(), &VerifyOptions::default());
        let found = found.map_err(|error| error.to_string())?;
        match found.warnings.into_iter().next() {
            Some(warning) => Err(warning),
            None => Ok(found.damage.into_iter().map(|damage| damage.path).collect()),
        }
    }

    fn tidy(&self) -> Tree {
        rowmap::gc(self.cache(), &GcOptions::default()).unwrap();
        read_tree(&self.root)
    }

    /// Fails unless the cache is now the old one or the new, with no damage that is new.
    pub(crate) fn examine(&self) -> Result<Left, String> {
        let path = self.cache().join("rowmap.index");
        let index = fs::read(&path).ok();
        let is_that_of = |tree: &Tree| tree.get(&path).cloned().flatten() == index;
        let (left, excused) = match (is_that_of(&self.after), is_that_of(&self.before)) {
            (true, _) => (Left::New, &BTreeSet::new()),
            (_, true) if index.is_none() => return Ok(Left::Old),
            (_, true) => (Left::Old, &self.damaged),
            _ => return Err("the index is neither the old nor the new".into()),
        };
        let damaged = self.damaged_files()?;
        if damaged.is_subset(excused) { Ok(left) } else { Err(format!("{damaged:?} are damaged")) }
    }

    /// Examines the cache, and checks that a rerun and `gc` leave every file as they do otherwise.
    pub(crate) fn recover(&self, accident: &str) -> Left {
        let name = &self.name;
        let left = self.examine().unwrap_or_else(|problem| panic!("{name}, {accident}: {problem}"));
        let rerun = self.command(2).output().unwrap();
        let has_nothing_to_delete =
            ["untag", "drop"].iter().any(|it| name.starts_with(it)) && left == Left::New;
        assert!(rerun.status.success() != has_nothing_to_delete, "{name}, {accident}: {rerun:?}");
        let tree = self.tidy();
        assert!(tree == self.tidied, "{name}, {accident}: a rerun left {:#?}", tree.keys());
        left
    }
}
