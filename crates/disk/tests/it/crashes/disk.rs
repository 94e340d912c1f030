//! A model of what a disk may hold after a loss of power.
//!
//! Changes are also made to real files, so that locks and memory maps work. The model keeps, for each file and
//! folder, what is synced and what is not. After a crash any subset of the latter is there, and each write may be
//! torn at any bytes, but for one that lies within the first sector of a `head`, or starts a file and ends in its first.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use fastrand::Rng;
use keyfold_log::{Operation, WritableFile};
use tempfile::TempDir;

use crate::support::scratch;

const SECTOR: usize = 512;

type NodeId = usize;

#[derive(Default)]
struct Node {
    is_folder: bool,
    synced: Content,
    unsynced: Vec<Change>,
}

#[derive(Clone, Default)]
struct Content {
    bytes: Vec<u8>,
    entries: BTreeMap<OsString, NodeId>,
}

#[derive(Clone)]
enum Change {
    Write {
        offset: usize,
        bytes: Vec<u8>,
        may_tear: bool,
    },
    SetLen(usize),
    /// A creation, a removal, or both at once for a rename.
    Entry {
        removed: Option<OsString>,
        added: Option<(OsString, NodeId)>,
    },
}

impl Content {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Write { offset, bytes, .. } => {
                self.bytes.resize(self.bytes.len().max(offset + bytes.len()), 0);
                self.bytes[offset..][..bytes.len()].copy_from_slice(&bytes);
            }
            Change::SetLen(len) => self.bytes.resize(len, 0),
            Change::Entry { removed, added } => {
                removed.iter().for_each(|name| _ = self.entries.remove(name));
                self.entries.extend(added);
            }
        }
    }
}

fn may_tear(file: &WritableFile, offset: u64, bytes: &[u8]) -> bool {
    offset as usize + bytes.len() > SECTOR || offset > 0 && !file.path().ends_with("head")
}

/// The part of a write that reaches the disk, or `None` if this is a change that cannot be torn.
fn tear(change: &Change, random: &mut Rng) -> Option<Change> {
    match change {
        Change::Write { offset, bytes, may_tear: true } => {
            let start = if random.bool() { 0 } else { random.usize(..=bytes.len()) };
            let end = if random.bool() { bytes.len() } else { random.usize(start..=bytes.len()) };
            Some(Change::Write { offset: offset + start, bytes: bytes[start..end].into(), may_tear: true })
        }
        _ => None,
    }
}

pub(super) struct Disk {
    nodes: Vec<Node>,
    by_inode: HashMap<u64, NodeId>,
}

impl Disk {
    /// A disk on which all in the folder `root` is synced.
    pub(super) fn new(root: &Path) -> Self {
        let mut disk = Self { nodes: Vec::new(), by_inode: HashMap::new() };
        disk.add_synced(root).unwrap();
        disk
    }

    fn add_synced(&mut self, path: &Path) -> io::Result<NodeId> {
        let node = self.add_node(path)?;
        if !path.is_dir() {
            self.nodes[node].synced.bytes = fs::read(path)?;
            return Ok(node);
        }
        for entry in path.read_dir()? {
            let entry = entry?;
            let child = self.add_synced(&entry.path())?;
            self.nodes[node].synced.entries.insert(entry.file_name(), child);
        }
        Ok(node)
    }

    fn add_node(&mut self, path: &Path) -> io::Result<NodeId> {
        let metadata = path.metadata()?;
        self.by_inode.insert(metadata.ino(), self.nodes.len());
        self.nodes.push(Node { is_folder: metadata.is_dir(), ..Node::default() });
        Ok(self.nodes.len() - 1)
    }

    fn at(&self, path: &Path) -> io::Result<NodeId> {
        Ok(self.by_inode[&path.metadata()?.ino()])
    }

    fn of(&self, file: &WritableFile) -> io::Result<NodeId> {
        Ok(self.by_inode[&file.as_file().metadata()?.ino()])
    }

    pub(super) fn perform(&mut self, operation: Operation<'_>) -> io::Result<()> {
        let name = |path: &Path| path.file_name().unwrap().to_owned();
        let entry = |disk: &Self, path: &Path, removed, added| {
            io::Result::Ok((disk.at(path.parent().unwrap())?, Change::Entry { removed, added }))
        };
        if let Operation::RemoveTree(path) = operation {
            for child in path.read_dir()? {
                let child = child?.path();
                self.perform(if child.is_dir() {
                    Operation::RemoveTree(&child)
                } else {
                    Operation::Remove(&child)
                })?;
            }
        }
        if !matches!(operation, Operation::Sync(_) | Operation::SyncPath(_)) {
            operation.perform()?;
        }
        let (node, change) = match operation {
            Operation::Sync(file) => return self.of(file).map(|node| self.sync(node)),
            Operation::SyncPath(path) => return self.at(path).map(|node| self.sync(node)),
            Operation::Write { file, offset, bytes } => {
                let may_tear = may_tear(file, offset, bytes);
                (self.of(file)?, Change::Write { offset: offset as usize, bytes: bytes.into(), may_tear })
            }
            Operation::SetLen { file, len } => (self.of(file)?, Change::SetLen(len as usize)),
            Operation::Create(path) | Operation::CreateDir(path) | Operation::CreateOwnDir(path) => {
                let node = self.add_node(path)?;
                entry(self, path, None, Some((name(path), node)))?
            }
            Operation::Rename { from, to } => {
                entry(self, to, Some(name(from)), Some((name(to), self.at(to)?)))?
            }
            Operation::Link { to, .. } => entry(self, to, None, Some((name(to), self.at(to)?)))?,
            Operation::Remove(path) | Operation::RemoveTree(path) => {
                entry(self, path, Some(name(path)), None)?
            }
        };
        self.nodes[node].unsynced.push(change);
        Ok(())
    }

    fn sync(&mut self, node: NodeId) {
        let Node { synced, unsynced, .. } = &mut self.nodes[node];
        unsynced.drain(..).for_each(|change| synced.apply(change));
    }

    /// Does what an operation that fails may do. A write gets part of the way. After a failed sync, as on Linux,
    /// readers still see writes that no later sync will store.
    pub(super) fn fail(&mut self, operation: Operation<'_>, random: &mut Rng) {
        match operation {
            Operation::Write { file, offset, bytes } if may_tear(file, offset, bytes) => {
                let bytes = &bytes[..random.usize(..bytes.len().max(1))];
                self.perform(Operation::Write { file, offset, bytes }).unwrap();
            }
            Operation::Sync(file) => {
                let node = self.of(file).unwrap();
                self.nodes[node]
                    .unsynced
                    .retain(|change| !matches!(change, Change::Write { .. }) || random.bool());
            }
            _ => {}
        }
    }

    /// A new folder with one of the things that the disk could hold if the power went now. In some, each name of a
    /// file has a copy of its own, as `cp -r` leaves it.
    pub(super) fn after_crash(&self, random: &mut Rng) -> io::Result<TempDir> {
        let (image, keeps_links) = (scratch(), random.u8(..4) > 0);
        let survival = [0.0, 0.5, 0.5, 0.9][random.usize(..4)];
        let (mut to_visit, mut written) = (vec![(image.path().to_owned(), 0)], HashMap::new());
        while let Some((path, id)) = to_visit.pop() {
            if let Some(first) = written.get(&id) {
                if keeps_links {
                    fs::hard_link(first, &path)?
                } else {
                    fs::copy(first, &path).map(drop)?
                }
                continue;
            }
            let node = &self.nodes[id];
            let mut content = node.synced.clone();
            for change in &node.unsynced {
                if random.f64() < survival {
                    content.apply(tear(change, random).unwrap_or_else(|| change.clone()));
                }
            }
            to_visit.extend(content.entries.into_iter().map(|(name, child)| (path.join(name), child)));
            if node.is_folder {
                fs::create_dir_all(&path)?;
            } else {
                fs::write(&path, content.bytes)?;
                written.insert(id, path);
            }
        }
        Ok(image)
    }
}
