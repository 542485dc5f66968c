//! Unpacks a host from `tests/hosts` into a temporary directory.
//!
//! A host is a list of `path: content` and `path -> link target` lines. Indented lines continue a file.

use std::fs;
use std::path::{Path, PathBuf};

use corelane_tuning::{Engine, Finding, Host, Report, Sharded, Status, Workload, inspect};
use tempfile::TempDir;

pub const DEBIAN: &str = include_str!("../hosts/stock-debian.txt");
pub const TUNED: &str = include_str!("../hosts/tuned-xfs.txt");
pub const CONTAINER: &str = include_str!("../hosts/container.txt");

pub struct Fixture {
    root: TempDir,
    pub workload: Workload,
}

pub fn workload(data_dir: &Path) -> Workload {
    Workload {
        engine: Engine::Sharded(Sharded {
            least_locked_bytes: 512 << 10,
            locked_bytes_per_shard: 1 << 20,
            descriptors_per_shard: 256,
            descriptors_per_connection: 2,
            pipes_per_shard: 4,
            pipe_bytes: 1 << 20,
            alignment: 4096,
            opcodes: &[("NOP", 0)],
            ..Sharded::default()
        }),
        data_dirs: vec![data_dir.to_owned()],
        partitions: 100,
        partition_bytes: 10 << 30,
        segment_bytes: 1 << 30,
        connections: 1000,
        receive_buffer_bytes: 0,
        send_buffer_bytes: 0,
        ignore: Vec::new(),
        flush_probe: true,
    }
}

pub fn finding<'a>(report: &'a Report, id: &str) -> &'a Finding {
    report.checks.iter().find(|finding| finding.id == id).unwrap_or_else(|| panic!("no check is named {id}"))
}

pub fn assignments(file: &str) -> Vec<&str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

impl Fixture {
    pub fn new(host: &str) -> Self {
        Self { root: TempDir::new().unwrap(), workload: workload(Path::new("/data/logs")) }.with(host)
    }

    /// Adds or replaces files, given as in a host's description.
    pub fn with(self, files: &str) -> Self {
        for entry in files.replace("\n  ", "\r").lines().filter(|line| !line.starts_with('#')) {
            if let Some((path, target)) = entry.split_once(" -> ") {
                std::os::unix::fs::symlink(target, self.vacate(path)).unwrap();
            } else {
                let (path, content) = entry.split_once(":\r").or_else(|| entry.split_once(": ")).unwrap();
                self.write(path, content.replace('\r', "\n") + "\n");
            }
        }
        self
    }

    /// Removes the file, if there is one, and makes its directory.
    pub fn vacate(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path);
        path
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.vacate(path), content).unwrap();
    }

    /// Does to the fixture what installing the file and running `sysctl --system` does to a host.
    pub fn apply(&self, sysctl_file: &str) {
        self.write("etc/sysctl.d/90-corelane.conf", sysctl_file);
        for (key, value) in assignments(sysctl_file).iter().map(|line| line.split_once(" = ").unwrap()) {
            self.write(&format!("proc/sys/{}", key.replace('.', "/")), value);
        }
    }

    pub fn needs(&mut self) -> &mut Sharded {
        let Engine::Sharded(needs) = &mut self.workload.engine else { panic!("the workload is not sharded") };
        needs
    }

    pub fn host(&self) -> Host {
        Host::snapshot(self.root.path()).unwrap()
    }

    pub fn report(&self) -> Report {
        inspect(&self.host(), &self.workload)
    }

    pub fn check(&self, id: &str) -> Finding {
        finding(&self.report(), id).clone()
    }

    pub fn ids(&self, status: Status) -> Vec<&'static str> {
        self.report().checks.iter().filter(|finding| finding.status == status).map(|finding| finding.id).collect()
    }
}
