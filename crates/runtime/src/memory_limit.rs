//! How much memory this process may have.

use std::fs::read_to_string;
use std::path::Path;

/// The budget where the system tells nothing.
const UNKNOWN: u64 = 4 << 30;

/// An rlimit also counts stacks, mapped files and what the allocator has set aside, so less of it is taken.
pub(crate) fn default_budget() -> usize {
    let cgroups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let resident = machine().into_iter().chain(cgroup_limit(Path::new("/sys/fs/cgroup"), &cgroups));
    let budget = resident.min().map_or(UNKNOWN, |bytes| bytes / 2);
    usize::try_from(rlimit().map_or(budget, |bytes| budget.min(bytes / 3))).unwrap_or(usize::MAX)
}

/// Whether an rlimit bounds the process's address space, so that mapped files use it up as the heap does.
pub fn is_address_space_limited() -> bool {
    #[cfg(unix)]
    {
        rustix::process::getrlimit(rustix::process::Resource::As).current.is_some()
    }
    #[cfg(not(unix))]
    false
}

/// The least limit of the process's cgroups and their ancestors, in either version.
fn cgroup_limit(root: &Path, cgroups: &str) -> Option<u64> {
    let limits = cgroups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group: &Path| read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(limit).min()
    });
    limits.min()
}

fn machine() -> Option<u64> {
    #[cfg(target_os = "linux")]
    {
        let info = rustix::system::sysinfo();
        #[allow(clippy::useless_conversion, reason = "it has 32 bits on some targets")]
        u64::from(info.totalram).checked_mul(info.mem_unit.into())
    }
    #[cfg(not(target_os = "linux"))]
    None
}

fn rlimit() -> Option<u64> {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit};
        [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
    }
    #[cfg(not(unix))]
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_among_a_cgroup_and_its_ancestors_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("memory.max", "9000\n"),
            ("pod/memory.max", "2000\n"),
            ("pod/app/memory.max", "max\n"),
            ("memory/old/memory.limit_in_bytes", "700\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit(root.path(), "0::/pod/app\n"), Some(2000));
        assert_eq!(cgroup_limit(root.path(), "0::/\n"), Some(9000));
        assert_eq!(cgroup_limit(root.path(), "5:cpu:/other\n4:memory:/old\n"), Some(700));
        assert_eq!(cgroup_limit(root.path(), ""), None);
    }
}
