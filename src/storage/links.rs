//! Seeing through links. Only the local storage has any, so other paths stay as they are.

use std::path::{Path, PathBuf};

use super::url::is_url;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub(crate) fn is_link(path: &Path) -> bool {
    !is_url(path) && path.is_symlink()
}

/// Where an absolute path leads, with no link or `..` left. Its end need not exist.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    if is_url(&path) {
        return path;
    }
    for _ in 0..MAX_LINKS {
        if let Ok(real) = path.canonicalize() {
            return real;
        }
        match (path.parent(), path.read_link()) {
            (Some(folder), Ok(target)) => path = folder.join(target),
            _ => break,
        }
    }
    let real = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    let found = path.ancestors().skip(1).find_map(real);
    found.unwrap_or(path)
}
