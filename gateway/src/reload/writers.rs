//! Finds the files that a program has written to and not yet closed. The start of a rules file is
//! often a good file too, so its text can't show that more is to come.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};

pub struct Writers {
    /// `None` if the system has none to spare.
    inotify: Option<Inotify>,
    folders: HashMap<WatchDescriptor, PathBuf>,
    unclosed: HashSet<PathBuf>,
}

impl Default for Writers {
    fn default() -> Self {
        let inotify = Inotify::init().inspect_err(|error| {
            tracing::warn!("without inotify, a file is read when its writer pauses: {error}");
        });
        Self {
            inotify: inotify.ok(),
            folders: HashMap::new(),
            unclosed: HashSet::new(),
        }
    }
}

impl Writers {
    /// Whether one of these files is being written. Their folders are watched from now on.
    pub fn look(&mut self, files: &[PathBuf]) -> bool {
        let Some(inotify) = &mut self.inotify else {
            return false;
        };
        let ends = WatchMask::CLOSE_WRITE | WatchMask::MOVE | WatchMask::DELETE;
        for folder in files.iter().filter_map(|file| file.parent()) {
            if let Ok(watch) = inotify.watches().add(folder, ends | WatchMask::MODIFY) {
                self.folders.insert(watch, folder.into());
            }
        }
        // Room for a full queue of events with short names.
        let mut buffer = vec![0; 1 << 19];
        for event in inotify.read_events(&mut buffer).into_iter().flatten() {
            let place = self.folders.get(&event.wd).zip(event.name);
            match (place.map(|(folder, name)| folder.join(name)), event.mask) {
                (Some(file), EventMask::MODIFY) => _ = self.unclosed.insert(file),
                (Some(file), _) => _ = self.unclosed.remove(&file),
                (None, EventMask::IGNORED) => _ = self.folders.remove(&event.wd),
                (None, EventMask::Q_OVERFLOW) => self.unclosed.clear(),
                (None, _) => {}
            }
        }
        self.unclosed.retain(|file| files.contains(file));
        !self.unclosed.is_empty()
    }
}
