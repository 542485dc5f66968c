//! The mount table, and which mount and disks hold a path.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::{Fact, Host, Unknown, optional};

const MOUNTINFO: &str = "/proc/self/mountinfo";
/// LUKS on LVM on RAID is three deep. The bound only stops a loop in a snapshot.
const MAX_STACKED_DEVICES: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Mount {
    id: u64,
    parent: u64,
    device: (u32, u32),
    /// The directory of the file system that appears at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub filesystem: String,
    options: String,
    superblock_options: String,
}

#[derive(Debug)]
pub(crate) struct MountTable(Vec<Mount>);

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
        let ([id, parent, device, root, point, options], rest) = fields.split_first_chunk()?;
        let separator = rest.iter().position(|field| *field == b"-")?;
        let [filesystem, _source, superblock_options, ..] = &rest[separator + 1..] else { return None };
        let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
        let device = text(device);
        let (major, minor) = device.split_once(':')?;
        Some(Self {
            id: text(id).parse().ok()?,
            parent: text(parent).parse().ok()?,
            device: (major.parse().ok()?, minor.parse().ok()?),
            root: unescape(root),
            point: unescape(point),
            filesystem: text(filesystem),
            options: text(options),
            superblock_options: text(superblock_options),
        })
    }

    pub fn has_option(&self, option: &str) -> bool {
        self.options.split(',').any(|own| own == option)
    }

    pub fn has_superblock_option(&self, option: &str) -> bool {
        self.superblock_options.split(',').any(|own| own == option)
    }

    /// The sysfs directories of the whole disks beneath this mount. Empty if it has no block device.
    pub fn disks(&self, host: &Host) -> Fact<Vec<PathBuf>> {
        let (major, minor) = self.device;
        if major == 0 {
            return Ok(Vec::new());
        }
        let top = PathBuf::from(format!("/sys/dev/block/{major}:{minor}"));
        host.list(&top)?;
        let (mut disks, mut ahead) = (Vec::new(), vec![top.clone()]);
        for _ in 0..MAX_STACKED_DEVICES {
            let Some(device) = ahead.pop() else {
                disks.sort();
                disks.dedup();
                return Ok(disks);
            };
            let mut device = host.resolve(&device);
            if host.exists(device.join("partition")) {
                device.pop();
            }
            let lower = optional(host.list(device.join("slaves")))?.unwrap_or_default();
            ahead.extend(lower.iter().map(|name| device.join("slaves").join(name)));
            if lower.is_empty() {
                disks.push(device);
            }
        }
        Err(Unknown::new(top, "its stack of devices has no end"))
    }
}

/// Decodes `\040` and the like in one pass, so that `\134040` stays a backslash and three digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::with_capacity(field.len());
    loop {
        let byte;
        (byte, field) = match field {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), rest)
            }
            [plain, rest @ ..] => (*plain, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
    }
}

impl MountTable {
    pub fn read(host: &Host) -> Fact<Self> {
        Self::parse(&host.bytes(MOUNTINFO)?)
    }

    /// One bad line spoils the table, since it may be the mount that holds the data.
    fn parse(bytes: &[u8]) -> Fact<Self> {
        let lines = bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty());
        let mounts = lines.map(|line| {
            Mount::parse(line).ok_or_else(|| Unknown::unexpected(MOUNTINFO, "a mount", &String::from_utf8_lossy(line)))
        });
        mounts.collect::<Fact<_>>().map(Self)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Mount> {
        self.0.iter()
    }

    pub fn by_id(&self, id: u64) -> Option<&Mount> {
        self.iter().find(|mount| mount.id == id)
    }

    /// Walks the tree of mounts as a path lookup does: the first mount met on the way hides any deeper sibling.
    pub fn holding(&self, path: &Path) -> Fact<&Mount> {
        let on_the_way: Vec<&Mount> = self.iter().filter(|mount| path.starts_with(&mount.point)).collect();
        let ids: HashSet<u64> = self.iter().map(|mount| mount.id).collect();
        let depth = |mount: &&&Mount| mount.point.components().count();
        let tops = on_the_way.iter().filter(|mount| mount.parent == mount.id || !ids.contains(&mount.parent));
        let mut visible = *tops
            .max_by_key(depth)
            .ok_or_else(|| Unknown::new(MOUNTINFO, format_args!("no mount holds {}", path.display())))?;
        for _ in &on_the_way {
            let children = on_the_way.iter().filter(|mount| mount.parent == visible.id && mount.id != visible.id);
            let Some(child) = children.rev().min_by_key(depth) else { break };
            visible = child;
        }
        Ok(visible)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    const TABLE: &[u8] = b"\
1 1 8:1 / / rw - ext4 /dev/sda1 rw
2 1 8:2 / /data rw shared:2 master:1 - xfs /dev/sda2 rw
3 1 0:3 / /a/b rw - nfs server:/b rw
4 1 0:4 / /a rw - tmpfs  rw
5 2 0:5 / /data rw - ramfs - rw
6 1 8:2 /srv /mnt/fast\\040disk rw,nodiratime - xfs /dev/sda2 rw,nolargeio
7 1 8:7 / /caf\xe9\\134040 rw - btrfs /dev/sda7 rw
";

    fn holder(path: &[u8]) -> Mount {
        MountTable::parse(TABLE).unwrap().holding(Path::new(OsStr::from_bytes(path))).unwrap().clone()
    }

    #[test]
    fn paths_are_compared_by_component() {
        assert_eq!(holder(b"/data2/logs").id, 1);
    }

    #[test]
    fn a_later_mount_hides_what_lies_under_it() {
        assert_eq!(holder(b"/data/logs").id, 5);
        assert_eq!(holder(b"/a/b/logs").id, 4);
    }

    #[test]
    fn a_bind_mount_is_matched_by_where_it_appears() {
        assert_eq!(holder(b"/srv/logs").id, 1);
        assert_eq!(holder(b"/mnt/fast disk/logs").id, 6);
    }

    #[test]
    fn escapes_are_decoded_once_in_paths_of_any_encoding() {
        assert_eq!(holder(b"/caf\xe9\\040/logs").id, 7);
    }

    #[test]
    fn options_are_compared_whole() {
        let mount = holder(b"/mnt/fast disk");
        assert!(mount.has_option("nodiratime") && !mount.has_option("atime"));
        assert!(!mount.has_superblock_option("largeio"));
    }

    #[test]
    fn a_cut_line_is_not_passed_over() {
        assert!(MountTable::parse(b"1 1 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:4 / /data rw - tmp").is_err());
    }
}
