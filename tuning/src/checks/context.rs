//! The facts that several checks share.

use std::cell::OnceCell;
use std::path::Path;
use std::str::FromStr;

use crate::host::mounts::MountTable;
use crate::host::probes::{self, Refusal};
use crate::host::{Fact, Host, Unknown, cgroup, process, sysctl_path};
use crate::text::CpuSet;
use crate::workload::{Engine, Sharded, Workload};

pub(super) struct Context<'a> {
    pub host: &'a Host,
    pub workload: &'a Workload,
    pub in_container: bool,
    mounts: &'a Fact<MountTable>,
    ring: OnceCell<Result<Vec<&'static str>, Refusal>>,
    /// Values that stand in for the host's, to ask how a check would go after a reboot.
    supposed: Vec<(&'static str, String)>,
}

impl<'a> Context<'a> {
    pub fn new(host: &'a Host, workload: &'a Workload, mounts: &'a Fact<MountTable>) -> Self {
        let root = mounts.as_ref().ok().and_then(|mounts| mounts.holding(Path::new("/")).ok());
        let in_container = root.is_some_and(|root| root.filesystem == "overlay")
            || host.exists("/.dockerenv")
            || host.exists("/run/.containerenv");
        Self { host, workload, in_container, mounts, ring: OnceCell::new(), supposed: Vec::new() }
    }

    pub fn supposing(&self, supposed: Vec<(&'static str, String)>) -> Self {
        Self { supposed, ring: OnceCell::new(), ..*self }
    }

    /// A fix that has no effect from inside a container.
    pub fn on_host(&self, fix: String) -> String {
        if self.in_container { format!("on the host, not in the container: {fix}") } else { fix }
    }

    pub fn mounts(&self) -> Fact<&'a MountTable> {
        self.mounts.as_ref().map_err(Unknown::clone)
    }

    pub fn sharded(&self) -> Option<&'a Sharded> {
        match &self.workload.engine {
            Engine::Sharded(needs) => Some(needs),
            Engine::PageCache => None,
        }
    }

    pub fn sysctl_text(&self, key: &str) -> Fact<String> {
        match self.supposed.iter().find(|(supposed, _)| *supposed == key) {
            Some((_, value)) => Ok(value.clone()),
            None => self.host.text(sysctl_path(key)),
        }
    }

    pub fn sysctl<T: FromStr>(&self, key: &str) -> Fact<T> {
        let text = self.sysctl_text(key)?;
        text.trim().parse().map_err(|_| Unknown::unexpected(sysctl_path(key), "a number", &text))
    }

    pub fn sysctl_fields(&self, key: &str) -> Fact<Vec<u64>> {
        let text = self.sysctl_text(key)?;
        let fields = text.split_whitespace().map(str::parse).collect::<Result<_, _>>();
        fields.map_err(|_| Unknown::unexpected(sysctl_path(key), "numbers", &text))
    }

    /// The operations that the kernel lacks, or why there is no ring. `None` for a snapshot.
    pub fn ring(&self, needs: &Sharded) -> Option<&Result<Vec<&'static str>, Refusal>> {
        self.host.is_live().then(|| self.ring.get_or_init(|| probes::ring(needs.opcodes)))
    }

    /// The CPUs that the broker runs on.
    pub fn cpus(&self) -> Fact<CpuSet> {
        match self.sharded() {
            Some(needs) if !needs.cpus.is_empty() => Ok(needs.cpus.iter().copied().collect()),
            _ => process::affinity(self.host),
        }
    }

    pub fn shards(&self, needs: &Sharded) -> Fact<u64> {
        if let Some(shards) = needs.shards {
            return Ok(shards);
        }
        let cpus = self.cpus()?.len() as u64;
        // A broker that cannot see its quota takes every CPU, so that is the count to judge.
        let quota = self.mounts().and_then(|mounts| cgroup::cpu_quota(self.host, mounts)).ok().flatten();
        Ok(quota.map_or(cpus, |cores| cpus.min(cores as u64).max(1)))
    }
}
