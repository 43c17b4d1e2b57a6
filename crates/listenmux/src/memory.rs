//! How much memory the process has, and how much it may have.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use listenmux_config::Limits;

/// The files of a memory cgroup, and the line of its `memory.stat` for cache that the kernel can drop.
struct Cgroup {
    limit: PathBuf,
    usage: PathBuf,
    droppable: &'static str,
}

static CGROUP: LazyLock<Option<Cgroup>> = LazyLock::new(|| {
    let root = Path::new("/sys/fs/cgroup");
    let own = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = root.join(
        own.lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .unwrap_or_default(),
    );
    let v2 = |dir: &Path| Cgroup {
        limit: dir.join("memory.max"),
        usage: dir.join("memory.current"),
        droppable: "inactive_file ",
    };
    let (limit, usage) = (
        root.join("memory/memory.limit_in_bytes"),
        root.join("memory/memory.usage_in_bytes"),
    );
    [
        v2(&own),
        v2(root),
        Cgroup {
            limit,
            usage,
            droppable: "total_inactive_file ",
        },
    ]
    .into_iter()
    .find(|found| found.limit.exists())
});

fn number_in(path: &Path, after: &str, word: usize) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix(after))?
        .split_whitespace()
        .nth(word)?
        .parse()
        .ok()
}

pub fn resident() -> Option<u64> {
    Some(number_in(Path::new("/proc/self/statm"), "", 1)? * rustix::param::page_size() as u64)
}

/// The memory in use and its limit: resident memory if a limit is configured, and otherwise the cgroup's own figures.
pub fn usage(limits: &Limits) -> Option<(u64, u64)> {
    if let Some(limit) = limits.max_memory {
        return Some((resident()?, *limit as u64));
    }
    let cgroup = CGROUP.as_ref()?;
    // Without a limit, version 2 says "max" and version 1 gives a huge number.
    let limit = number_in(&cgroup.limit, "", 0).filter(|limit| *limit < 1 << 60)?;
    let droppable = number_in(
        &cgroup.usage.with_file_name("memory.stat"),
        cgroup.droppable,
        0,
    )
    .unwrap_or(0);
    Some((
        number_in(&cgroup.usage, "", 0)?.saturating_sub(droppable),
        limit,
    ))
}
