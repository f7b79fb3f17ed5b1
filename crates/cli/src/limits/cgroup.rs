//! The memory limit that Linux's control groups put on this process.

use std::path::{Path, PathBuf};

/// The least limit of the process's group and of those above it, in versions 1 and 2. `read` gives a file's text.
pub fn memory_limit(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    let files = mounts.lines().filter_map(|mount| limit_files(mount, &groups)).flatten();
    // A group without a limit has `max` in version 2, and a huge number in version 1.
    files.filter_map(|file| read(&file)?.trim().parse().ok()).min()
}

/// The files with limits under a line of `mountinfo`: `ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS`.
fn limit_files(mount: &str, groups: &str) -> Option<Vec<PathBuf>> {
    let has = |list: &str, name: &str| list.split(',').any(|item| item == name);
    let (place, system) = mount.split_once(" - ")?;
    let (controller, file) = match system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => ("", "memory.max"),
        ["cgroup", _, options] if has(options, "memory") => ("memory", "memory.limit_in_bytes"),
        _ => return None,
    };
    let unescaped = |path: &str| PathBuf::from(path.replace(r"\040", " ").replace(r"\134", r"\"));
    let mut paths = place.split(' ').skip(3).map(unescaped);
    let (root, point) = (paths.next()?, paths.next()?);
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        has(controllers, controller).then_some(Path::new(path))
    })?;
    // A container mounts only its own part of the hierarchy.
    let below_root = group.strip_prefix(root).ok()?;
    Some(below_root.ancestors().map(|folder| point.join(folder).join(file)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, mounts: &str, limits: &[(&str, &str)]) -> Option<u64> {
        let files = [("/proc/self/cgroup", groups), ("/proc/self/mountinfo", mounts)];
        memory_limit(|path| {
            let file = files.iter().chain(limits).find(|(name, _)| Path::new(name) == path);
            file.map(|(_, text)| format!("{text}\n"))
        })
    }

    #[test]
    fn version_2_takes_the_least_along_the_path() {
        let mounts = "30 1 8:1 / / rw - ext4 /dev/sda1 rw\n35 30 0:30 / /cg rw shared:9 - cgroup2 cgroup2 rw";
        let limits = [
            ("/cg/slurm/job_7/step_0/memory.max", "max"),
            ("/cg/slurm/job_7/memory.max", "4000"),
            ("/cg/slurm/job_8/memory.max", "10"),
            ("/cg/slurm/memory.max", "9000"),
        ];
        assert_eq!(limit("0::/slurm/job_7/step_0", mounts, &limits), Some(4000));
        assert_eq!(limit("0::/user", mounts, &limits), None);
        assert_eq!(limit("0::/", mounts, &[("/cg/memory.max", "500")]), Some(500));
    }

    #[test]
    fn version_1_follows_the_memory_controller_below_the_mounted_root() {
        let groups = "5:cpu,cpuacct:/other\n4:memory:/box\\x2d1/job\n0::/";
        let mounts = "40 36 0:35 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                      41 36 0:36 /box\\134x2d1 /cg/memory rw - cgroup cgroup rw,memory";
        let limits = [
            ("/cg/memory/job/memory.limit_in_bytes", "3000"),
            ("/cg/memory/other/memory.limit_in_bytes", "10"),
            ("/cg/memory/memory.limit_in_bytes", "9223372036854771712"),
        ];
        assert_eq!(limit(groups, mounts, &limits), Some(3000));
    }
}
