//! How much memory this process may use, and how much of that is left.

use std::path::{Path, PathBuf};

const GROUPS: &str = "/sys/fs/cgroup";
const ZFS_STATISTICS: &str = "/proc/spl/kstat/zfs/arcstats";

/// A control group that holds this process, and limits its memory.
struct Group {
    folder: PathBuf,
    limit: u64,
    /// The lines of its `memory.stat` that count what the system cannot drop.
    unreclaimable: [&'static str; 2],
}

fn text(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// The number that follows `name` in a list of names and numbers.
fn field(list: &str, name: &str) -> Option<u64> {
    list.split_whitespace().skip_while(|&word| word != name).nth(1)?.parse().ok()
}

/// Those with a limit among these groups, as /proc lists them, and the groups that hold them.
fn groups(root: &Path, listed: &str) -> Vec<Group> {
    let mut groups = Vec::new();
    for line in listed.lines() {
        let (root, group, files, unreclaimable) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
        {
            // Above `memory.high` a group is not killed, but its pages are taken and it is slowed.
            [_, "", group] => {
                (root.to_owned(), group, &["memory.max", "memory.high"][..], ["anon", "shmem"])
            }
            [_, "memory", group] => (
                root.join("memory"),
                group,
                &["memory.limit_in_bytes"][..],
                ["total_rss", "total_shmem"],
            ),
            _ => continue,
        };
        let folders = Path::new(group.trim_start_matches('/')).ancestors().map(|it| root.join(it));
        groups.extend(folders.filter_map(|folder| {
            let limit_in = |file| text(folder.join(file)).trim().parse().ok();
            let limit = files.iter().filter_map(limit_in).min()?;
            Some(Group { folder, limit, unreclaimable })
        }));
    }
    groups
}

fn own_groups() -> Vec<Group> {
    groups(Path::new(GROUPS), &text("/proc/self/cgroup"))
}

impl Group {
    fn available(&self) -> u64 {
        let stat = text(self.folder.join("memory.stat"));
        self.limit
            .saturating_sub(self.unreclaimable.iter().filter_map(|name| field(&stat, name)).sum())
    }
}

/// The memory that this process may use: the machine's, or its control group's limit if lower.
pub(crate) fn memory_limit() -> u64 {
    limit_within(&own_groups())
}

/// The most that all of a process's caches of decoded bytes may keep, given its memory limit.
#[cfg(feature = "parquet")]
pub(crate) fn cache_limit(memory_limit: u64) -> u64 {
    memory_limit / 4 * 3
}

/// The size of the machine's memory.
#[allow(unsafe_code)]
fn physical_memory() -> u64 {
    // SAFETY: sysconf takes no pointer and has no precondition.
    let ask = |name| unsafe { libc::sysconf(name) as u64 };
    ask(libc::_SC_PHYS_PAGES).saturating_mul(ask(libc::_SC_PAGESIZE))
}

/// How many bytes the process may map or allocate in all, if `ulimit -v` is set.
#[allow(unsafe_code)]
pub(crate) fn address_space_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is a place for the answer, and stays as it is if the call fails.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

fn limit_within(groups: &[Group]) -> u64 {
    groups.iter().map(|group| group.limit).fold(physical_memory(), u64::min)
}

/// How much more it can take by evicting cached files alone, and still leave an eighth of its
/// limit free. Only Linux tells; elsewhere it is 0.
pub(crate) fn memory_to_spare() -> u64 {
    let machine = field(&text("/proc/meminfo"), "MemAvailable:").unwrap_or(0) << 10;
    let groups = own_groups();
    let available = groups.iter().map(Group::available).fold(machine, u64::min);
    available.saturating_sub(limit_within(&groups) / 8)
}

/// What ZFS would give back of its cache of files. Linux counts that as used, and it may be most of
/// the memory. Each line has a name, a type and a value.
fn zfs_cache(statistics: &str) -> u64 {
    let value = |name| {
        statistics.split_whitespace().skip_while(|&word| word != name).nth(2)?.parse::<u64>().ok()
    };
    value("size").zip(value("c_min")).map_or(0, |(size, least)| size.saturating_sub(least))
}

/// How much more it can fill before the system must end a process, swap included. Only Linux
/// tells; elsewhere there is no bound.
pub(super) fn memory_available() -> u64 {
    let machine = text("/proc/meminfo");
    let [free, swap] = ["MemAvailable:", "SwapFree:"].map(|name| field(&machine, name));
    let free = free.map_or(u64::MAX, |free| (free << 10) + zfs_cache(&text(ZFS_STATISTICS)));
    let free = own_groups().iter().map(Group::available).fold(free, u64::min);
    free.saturating_add(swap.unwrap_or(0) << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_of_zfs_counts_down_to_its_least_size() {
        let statistics = "name type data\nc 4 9500\nc_min 4 1000\nsize 4 9000\nhdr_size 4 7\n";
        assert_eq!([zfs_cache(statistics), zfs_cache("")], [8000, 0]);
    }

    #[test]
    fn every_limit_above_a_control_group_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, content) in [
            ("memory.max", "9000\n"),
            ("memory.stat", "anon 8000\nfile 700\nanon_thp 2000\nshmem 100\n"),
            ("job/memory.max", "5000\n"),
            ("job/memory.stat", "anon 1000\nfile 3000\nshmem 0\n"),
            ("job/step/memory.max", "max\n"),
            ("job/memory.high", "6000\n"),
            ("job/step/memory.high", "max\n"),
            ("slice/memory.max", "max\n"),
            ("slice/memory.high", "3000\n"),
            ("slice/unit/memory.max", "4000\n"),
            ("slice/unit/memory.high", "3500\n"),
            ("memory/pod/memory.limit_in_bytes", "7000\n"),
            ("memory/pod/memory.stat", "rss 5\ntotal_rss 2000\ntotal_shmem 500\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let found = |listed| {
            Vec::from_iter(groups(root.path(), listed).iter().map(|it| (it.limit, it.available())))
        };
        assert_eq!(found("0::/job/step\n"), [(5000, 4000), (9000, 900)]);
        assert_eq!(found("0::/slice/unit\n"), [(3500, 3500), (3000, 3000), (9000, 900)]);
        assert_eq!(found("0::/known/only/outside/the/container\n"), [(9000, 900)]);
        assert_eq!(found("5:cpu:/job\n4:memory:/pod\n"), [(7000, 4500)]);
        assert_eq!(found("4:memory:/\n"), []);
    }
}
