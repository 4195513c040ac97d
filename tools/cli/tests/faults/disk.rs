//! A model of a disk that loses, in a power cut, whatever it was not made to keep.
//!
//! A file's bytes are safe once the file is synced. A name is safe once its folder is synced; until
//! then each change to a name may or may not survive, whatever happens to the others.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Every path below a folder, with its bytes unless it is a folder.
pub(crate) type Tree = BTreeMap<PathBuf, Option<Vec<u8>>>;

pub(crate) fn read_tree(folder: &Path) -> Tree {
    let mut tree = Tree::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            tree.extend(read_tree(&path));
        }
        tree.insert(path.clone(), path.is_file().then(|| fs::read(path).unwrap()));
    }
    tree
}

pub(crate) fn write_tree(folder: &Path, tree: &Tree) {
    fs::remove_dir_all(folder).unwrap();
    fs::create_dir(folder).unwrap();
    for (path, bytes) in tree {
        bytes
            .as_ref()
            .map_or_else(|| fs::create_dir(path), |bytes| fs::write(path, bytes))
            .unwrap();
    }
}

/// One line of the shim's log.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    to: PathBuf,
    bytes: Vec<u8>,
}

pub(crate) fn parse_log(mut log: &[u8]) -> Vec<Call> {
    let mut calls = Vec::new();
    while let Some(end) = log.iter().position(|&byte| byte == b'\n') {
        let line = Vec::from_iter(str::from_utf8(&log[..end]).unwrap().split('\t'));
        let (bytes, rest) = log[end + 1..].split_at(line[3].parse().unwrap());
        let (name, path, to) = (line[0].into(), line[1].into(), line[2].into());
        calls.push(Call { name, path, to, bytes: bytes.into() });
        log = rest;
    }
    calls
}

/// What becomes of bytes that were not synced.
#[derive(Clone, Copy)]
pub(crate) enum Unsynced {
    Kept,
    Lost,
    /// The file has its length, but not its content.
    Zeroed,
}

struct Node {
    /// `None` for a folder.
    bytes: Option<Vec<u8>>,
    synced: usize,
}

pub(crate) struct Disk {
    root: PathBuf,
    nodes: Vec<Node>,
    /// The names as a running program sees them, and those that are safe.
    names: BTreeMap<PathBuf, usize>,
    safe_names: BTreeMap<PathBuf, usize>,
    /// The changes between the two, in order. `None` removes a name.
    pub(crate) pending: Vec<(PathBuf, Option<usize>)>,
}

fn set(names: &mut BTreeMap<PathBuf, usize>, (path, node): &(PathBuf, Option<usize>)) {
    match node {
        Some(node) => names.insert(path.clone(), *node),
        None => names.remove(path),
    };
}

impl Disk {
    /// A disk that safely holds `tree`.
    pub(crate) fn new(root: &Path, tree: &Tree) -> Self {
        let node = |bytes: &Option<Vec<u8>>| Node {
            bytes: bytes.clone(),
            synced: bytes.as_ref().map_or(0, Vec::len),
        };
        let names = BTreeMap::from_iter(tree.keys().cloned().zip(0..));
        let nodes = tree.values().map(node).collect();
        Self { root: root.into(), nodes, safe_names: names.clone(), names, pending: Vec::new() }
    }

    fn name(&mut self, path: &Path, node: Option<usize>) {
        let change = (path.into(), node);
        set(&mut self.names, &change);
        self.pending.push(change);
    }

    pub(crate) fn apply(&mut self, Call { name, path, to, bytes }: &Call) {
        let node = self.names.get(path).copied();
        match (&name[..], node.and_then(|node| self.nodes[node].bytes.as_mut())) {
            ("failed", _) | ("create", Some(_)) => {}
            ("create" | "truncate" | "mkdir", None) => {
                self.nodes.push(Node { bytes: (name != "mkdir").then(Vec::new), synced: 0 });
                self.name(path, Some(self.nodes.len() - 1));
            }
            ("write", Some(file)) => file.extend(bytes),
            ("sync", Some(file)) => self.nodes[node.unwrap()].synced = file.len(),
            ("sync", None) => {
                let own = self.pending.extract_if(.., |(it, _)| it.parent() == Some(path));
                own.for_each(|change| set(&mut self.safe_names, &change));
            }
            ("rename", Some(_)) => {
                self.name(path, None);
                self.name(to, node);
            }
            ("remove", _) => self.name(path, None),
            _ => panic!("the model cannot {name} {}", path.display()),
        }
    }

    /// What a power cut leaves, if the pending changes for which `survives` is true do.
    pub(crate) fn cut(&self, mut survives: impl FnMut(usize) -> bool, unsynced: Unsynced) -> Tree {
        let mut names = self.safe_names.clone();
        let changes = self.pending.iter().enumerate();
        changes.filter(|&(at, _)| survives(at)).for_each(|(_, change)| set(&mut names, change));
        let mut tree = Tree::new();
        for (path, node) in names {
            let Node { bytes, synced } = &self.nodes[node];
            let left = |bytes: &Vec<u8>| match unsynced {
                Unsynced::Kept => bytes.clone(),
                Unsynced::Lost => bytes[..*synced].into(),
                Unsynced::Zeroed => [&bytes[..*synced], &vec![0; bytes.len() - synced]].concat(),
            };
            if path.parent().is_some_and(|it| it == self.root || tree.contains_key(it)) {
                tree.insert(path, bytes.as_ref().map(left));
            }
        }
        tree
    }
}
