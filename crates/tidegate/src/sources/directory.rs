//! Files in a folder, here or on a server.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use serde_json::json;
use tidegate_connect::{Entry, Fault, Files, Local};
use tidegate_core::Arrival;
use tidegate_defs::{After, Directory, Format, Json, MAX_JSON_BYTES, Name};

use super::body::{self, About};
use super::polling::{MOST_FOUND, Poller};
use super::reader::{End, Reader};
use crate::connections::Lease;

const BATCH: usize = 512;
const BATCH_BYTES: u64 = 16 << 20;
/// An empty file, or JSON that breaks off, must stay unchanged this many times as long.
const DOUBT: u32 = 6;

/// The folder's files, for one step. A run may need the connection between two.
struct Visit(Option<Lease>, Local);

impl Visit {
    async fn begin(reader: &Reader) -> Result<Self, Fault> {
        Ok(Self(reader.lease().await?, Local { follows_links: false }))
    }

    fn files(&mut self) -> Result<&mut dyn Files, Fault> {
        self.0.as_mut().map_or(Ok(&mut self.1), |lease| lease.files())
    }

    fn end(self) {
        self.0.into_iter().for_each(Lease::release);
    }
}

struct File {
    entry: Entry,
    identity: Name,
    /// For how long it has been seen unchanged.
    still_for: Duration,
}

struct Watcher<'a> {
    folder: &'a Directory,
    poller: &'a mut Poller,
    /// When each was first seen as it is now.
    since: HashMap<Name, Instant>,
    /// Those that have a failed run, and stay where they are.
    reported: HashSet<Name>,
    problem: Option<String>,
}

pub(super) async fn read(
    reader: &mut Reader,
    poller: &mut Poller,
    folder: &Directory,
) -> Result<Infallible, End> {
    poller.load(reader).await?;
    let (since, reported, problem) = Default::default();
    let mut watcher = Watcher { folder, poller, since, reported, problem };
    loop {
        let (ready, old, is_settling) = reader.until_stopped(watcher.scan(reader)).await?;
        watcher.put_away(reader, &old.iter().collect::<Vec<_>>()).await?;
        let (mut left, mut count) = (ready.iter(), 0);
        while left.len() > 0 {
            let (mut arrivals, files) = reader.until_stopped(watcher.load(reader, &mut left)).await?;
            let mut files = files.into_iter();
            while !arrivals.is_empty() {
                let taken = reader.hand_over(&mut arrivals).await?;
                let done: Vec<&File> = files.by_ref().take(taken.new + taken.repeats).flatten().collect();
                count += taken.new;
                watcher.poller.remember(taken.seen);
                watcher.put_away(reader, &done).await?;
            }
        }
        match watcher.problem.take() {
            Some(problem) => reader.fail(problem),
            None => reader.is_well(),
        }
        let pause = watcher.poller.next_pause(reader, count > 0 || is_settling);
        reader.sleep(if is_settling { pause.min(folder.settle) } else { pause }).await?;
    }
}

impl Watcher<'_> {
    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path.trim_end_matches('/'))
    }

    /// The files to take, oldest first; those taken already; and whether more will be ready soon.
    async fn scan(&mut self, reader: &Reader) -> Result<(Vec<File>, Vec<File>, bool), Fault> {
        let (folder, mut visit) = (self.folder, Visit::begin(reader).await?);
        let is_marker = |name: &str| folder.marker.as_ref().is_some_and(|marker| name.ends_with(marker));
        let listed = visit.files()?.list(&folder.path, &|name| folder.admits(name) || is_marker(name)).await;
        let (markers, mut entries): (Vec<_>, Vec<_>) = listed
            .map_err(|fault| fault.during(format!("can't list {}", folder.path)))?
            .into_iter()
            .partition(|each| is_marker(&each.name));
        if folder.after == After::Keep && entries.len() > MOST_FOUND {
            return Err(Fault::Refused(format!(
                "the directory has over {MOST_FOUND} files; clear out old ones"
            )));
        }
        entries.sort_by(|left, right| (left.modified, &left.name).cmp(&(right.modified, &right.name)));
        entries.truncate(MOST_FOUND);
        let (now, earlier) = (Instant::now(), std::mem::take(&mut self.since));
        let mut files = Vec::with_capacity(entries.len());
        for entry in entries {
            let identity = body::identity(
                &reader.source,
                &format!("{} {} {}", self.path(&entry.name), entry.size, entry.modified),
            );
            let since = earlier.get(&identity).copied().unwrap_or(now);
            self.since.insert(identity.clone(), since);
            files.push(File { entry, identity, still_for: now - since });
        }
        self.reported.retain(|identity| self.since.contains_key(identity));
        self.poller.forget_all_but(self.since.keys().collect(), reader).await?;
        let (old, mut new): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| self.poller.has_seen(&file.identity));
        let found = new.len();
        if let Some(marker) = &folder.marker {
            let marked: HashMap<_, _> = markers
                .iter()
                .filter_map(|each| Some((each.name.strip_suffix(marker)?, each.modified)))
                .collect();
            // Where files stay, so do markers, and an old one says nothing of the next file of its name.
            new.retain(|File { entry, .. }| {
                let at = marked.get(entry.name.as_str());
                at.is_some_and(|at| folder.after != After::Keep || *at >= entry.modified)
            });
        } else {
            new.retain(|file| file.still_for >= folder.settle * if file.entry.size == 0 { DOUBT } else { 1 });
        }
        let is_settling = folder.marker.is_none() && new.len() < found;
        if !new.is_empty() {
            let open = visit.files()?.being_written(&folder.path).await;
            new.retain(|file| !open.contains(&file.entry.name));
        }
        visit.end();
        Ok((new, old, is_settling))
    }

    /// The next batch. Beside each arrival is its file, unless that is to stay where it is.
    async fn load<'a>(
        &mut self,
        reader: &Reader,
        left: &mut std::slice::Iter<'a, File>,
    ) -> Result<(VecDeque<Arrival>, Vec<Option<&'a File>>), Fault> {
        let (mut visit, mut arrivals, mut files, mut bytes) =
            (Visit::begin(reader).await?, VecDeque::new(), Vec::new(), 0);
        while arrivals.len() < BATCH
            && bytes < BATCH_BYTES
            && let Some(file) = left.next()
        {
            let Entry { name, size, modified } = &file.entry;
            let about = json!({ "name": name, "path": self.path(name), "size": size, "modified": modified });
            let about: About = serde_json::from_value(about).expect("it is an object");
            match self.arrival(reader, visit.files()?, file, &about).await {
                Ok(None) => continue,
                Ok(Some(arrival)) => (arrivals.push_back(arrival), files.push(Some(file))),
                Err(fault) if fault.ends_the_connection() => return Err(fault),
                Err(_) if !self.reported.insert(file.identity.clone()) => continue,
                Err(fault) => {
                    // Another identity, so that the file is still taken once it can be.
                    let identity = body::identity(&reader.source, &format!("unreadable {}", file.identity));
                    let cause = format!("{name} can't be read, and is left where it is: {fault}");
                    let input = Json::from_value(&about).expect("a path is small");
                    (
                        arrivals.push_back(Arrival::unreadable(&reader.source, input, Some(identity), cause)),
                        files.push(None),
                    )
                }
            };
            bytes += (*size).min(MAX_JSON_BYTES as u64);
        }
        visit.end();
        Ok((arrivals, files))
    }

    /// `None` if it is not whole after all.
    async fn arrival(
        &self,
        reader: &Reader,
        files: &mut dyn Files,
        file: &File,
        about: &About,
    ) -> Result<Option<Arrival>, Fault> {
        let (File { entry, identity, still_for }, source) = (file, &reader.source);
        let (path, too_large) = (self.path(&entry.name), || {
            Fault::Invalid("it is too large for an input; use format = \"path\"".into())
        });
        let mut bytes = Vec::new();
        // Such a name is listed, and then can't be found.
        if entry.name.contains(char::REPLACEMENT_CHARACTER) && files.look(&path).await?.is_none() {
            return Err(Fault::Invalid("its name is not UTF-8".into()));
        }
        if source.format != Format::Path {
            if entry.size > MAX_JSON_BYTES as u64 {
                return Err(too_large());
            }
            let read = files.read(&path, entry.size).await;
            if files.look(&path).await?.as_ref() != Some(entry) {
                return Ok(None);
            }
            bytes = read?;
        }
        match body::decode(source, &bytes, about) {
            Ok(input) => Ok(Some(reader.arrival(input, Some(identity.clone())))),
            Err(unreadable)
                if unreadable.is_unfinished
                    && self.folder.marker.is_none()
                    && *still_for < self.folder.settle * DOUBT =>
            {
                Ok(None)
            }
            Err(unreadable) => {
                let cause = format!("{} can't be read: {}", entry.name, unreadable.cause);
                reader.failure(&bytes, about.clone(), Some(identity.clone()), cause).await.map(Some)
            }
        }
    }

    /// One that can't be moved or deleted holds up no other.
    async fn put_away(&mut self, reader: &Reader, done: &[&File]) -> Result<(), Fault> {
        if done.is_empty() || self.folder.after == After::Keep {
            return Ok(());
        }
        let mut visit = Visit::begin(reader).await?;
        for File { entry, .. } in done {
            match self.clear(visit.files()?, entry).await {
                Err(fault) if fault.ends_the_connection() => return Err(fault),
                Err(fault) => {
                    self.problem =
                        Some(format!("{} was taken, but can't be cleared away: {fault}", entry.name))
                }
                Ok(()) => {}
            }
        }
        visit.end();
        Ok(())
    }

    async fn clear(&self, files: &mut dyn Files, entry: &Entry) -> Result<(), Fault> {
        let path = self.path(&entry.name);
        // Another may have been put in its place.
        if files.look(&path).await?.as_ref() != Some(entry) {
            return Ok(());
        } else if let Some(marker) = &self.folder.marker
            && files.look(&format!("{path}{marker}")).await?.is_some()
        {
            files.remove(&format!("{path}{marker}")).await?;
        }
        if self.folder.after == After::Delete {
            return files.remove(&path).await;
        }
        let move_to = self.folder.move_to.trim_end_matches('/');
        let folder = if move_to.starts_with('/') { move_to.into() } else { self.path(move_to) };
        let (mut to, mut stamp) =
            (format!("{folder}/{}", entry.name), entry.modified.timestamp().as_second());
        let (stem, extension) = entry.name.split_at(entry.name.rfind('.').unwrap_or(entry.name.len()));
        while files.look(&to).await?.is_some() {
            (to, stamp) = (format!("{folder}/{stem}.{stamp}{extension}"), stamp + 1);
        }
        match files.rename(&path, &to).await {
            Err(Fault::Refused(_)) => files.make_folders(&folder).await?,
            moved => return moved,
        }
        files.rename(&path, &to).await
    }
}
