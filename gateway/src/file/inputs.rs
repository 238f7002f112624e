//! The files that the rules were read from, and whether they have changed since.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Inputs {
    /// That of the rules file.
    folder: PathBuf,
    seen: Vec<(PathBuf, Version)>,
}

/// A file or folder, and all that a folder has in it. It is empty for a missing file.
#[derive(PartialEq)]
pub struct Version(Vec<Stamp>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stamp {
    /// With all links followed, since a ConfigMap changes by swapping one.
    path: PathBuf,
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Inputs {
    pub fn new(rules_file: &Path) -> Self {
        Self {
            folder: rules_file.parent().unwrap_or(rules_file).into(),
            seen: vec![(rules_file.into(), Version::of(rules_file))],
        }
    }

    /// Finds a file or folder that the rules file names. Call it before reading that, so that no
    /// change is missed.
    pub fn add(&mut self, named: &str) -> PathBuf {
        let path = self.folder.join(named);
        self.seen.push((path.clone(), Version::of(&path)));
        path
    }

    /// The versions that are there now, unless they are those that were read.
    pub fn changed(&self) -> Option<Vec<Version>> {
        let now: Vec<_> = self.seen.iter().map(|it| Version::of(&it.0)).collect();
        now.iter()
            .ne(self.seen.iter().map(|it| &it.1))
            .then_some(now)
    }

    /// Where the files are now, with all links followed.
    pub fn real_paths(&self) -> Vec<PathBuf> {
        let stamps = self.seen.iter().flat_map(|(path, _)| Version::of(path).0);
        stamps.map(|stamp| stamp.path).collect()
    }
}

impl Version {
    fn of(path: &Path) -> Self {
        let inside = fs::read_dir(path).into_iter().flatten().flatten();
        let inside = inside.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
        let paths = inside.map(|entry| entry.path()).chain([path.into()]);
        let mut stamps: Vec<_> = paths.filter_map(|path| Stamp::of(&path)).collect();
        stamps.sort();
        Self(stamps)
    }
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        let found = path.metadata().ok()?;
        Some(Self {
            path,
            inode: found.ino(),
            size: found.size(),
            changed: (found.ctime(), found.ctime_nsec()),
        })
    }
}
