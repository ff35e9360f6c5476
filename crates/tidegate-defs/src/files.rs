//! The files that definitions come from.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

/// All the files of one set of definitions together.
pub(crate) const MAX_SOURCE_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct SourceFile {
    /// Shown in diagnostics.
    pub name: String,
    pub text: String,
}

/// Definitions as text, not yet checked.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    pub files: Vec<SourceFile>,
    /// The files that calendars name, each under the path that its `ics` key has.
    pub attachments: Vec<SourceFile>,
    /// Where commands run, and what relative paths start from.
    pub folder: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("can't read {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("{} has no .toml files", .0.display())]
    Empty(PathBuf),
    #[error("line {} of {} is not UTF-8; save the file as UTF-8", .1, .0.display())]
    NotText(PathBuf, usize),
    #[error("{} is over the limit of {MAX_SOURCE_BYTES} bytes", .0.display())]
    TooLarge(PathBuf),
}

impl Sources {
    /// Definitions written in a program. Their folder is its working directory.
    pub fn text(text: impl Into<String>) -> Self {
        let folder = std::env::current_dir().unwrap_or_default();
        let files = vec![SourceFile { name: "definitions".into(), text: text.into() }];
        // The check then says which file is missing.
        Self { attachments: attachments(&files, &folder).unwrap_or_default(), files, folder }
    }

    /// Reads one file, or the `.toml` files directly in a folder.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        let path = path.as_ref();
        let mut folder = std::path::absolute(path).map_err(failed(path))?;
        let paths = if path.is_dir() {
            toml_files(path).map_err(failed(path))?
        } else {
            folder.pop();
            vec![path.to_owned()]
        };
        if paths.is_empty() {
            return Err(ReadError::Empty(path.into()));
        }
        let files: Vec<_> = paths.iter().map(|path| read_file(path)).collect::<Result<_, _>>()?;
        Ok(Self { attachments: attachments(&files, &folder)?, files, folder })
    }
}

impl SourceFile {
    /// Only a calendar's dates matter, so its summaries may be in any encoding.
    pub fn read_ics(path: &Path) -> Result<Self, ReadError> {
        check_size(path)?;
        let text = String::from_utf8_lossy(&fs::read(path).map_err(failed(path))?).into_owned();
        Ok(Self { name: path.display().to_string(), text })
    }
}

/// Mistakes in the files are left for the check, which says where they are.
fn attachments(files: &[SourceFile], folder: &Path) -> Result<Vec<SourceFile>, ReadError> {
    let texts = files.iter().map(|file| file.text.trim_start_matches('\u{feff}'));
    let tables =
        texts.filter(|text| text.contains("ics")).filter_map(|text| text.parse::<toml::Table>().ok());
    let calendars = tables.filter_map(|mut table| table.remove("calendar")?.try_into::<toml::Table>().ok());
    let named =
        calendars.flatten().filter_map(|(_, calendar)| Some(calendar.get("ics")?.as_str()?.to_owned()));
    let present = named.collect::<BTreeSet<String>>().into_iter().filter(|name| folder.join(name).exists());
    present
        .map(|name| Ok(SourceFile { text: SourceFile::read_ics(&folder.join(&name))?.text, name }))
        .collect()
}

fn check_size(path: &Path) -> Result<(), ReadError> {
    match fs::metadata(path).map_err(failed(path))?.len() > MAX_SOURCE_BYTES as u64 {
        true => Err(ReadError::TooLarge(path.into())),
        false => Ok(()),
    }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> ReadError {
    move |error| ReadError::Io { path: path.into(), error }
}

fn read_file(path: &Path) -> Result<SourceFile, ReadError> {
    check_size(path)?;
    let bytes = fs::read(path).map_err(failed(path))?;
    let text = decode(&bytes).map_err(|line| ReadError::NotText(path.into(), line))?;
    Ok(SourceFile { name: path.display().to_string(), text: text.into() })
}

/// UTF-8, or what a byte-order mark names. The error is the number of the first line that isn't.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, usize> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, true) => Err(text.split('\u{fffd}').next().unwrap_or_default().split('\n').count()),
        (text, ..) => Ok(text),
    }
}

fn toml_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // Editors keep their locks and backups in hidden files.
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.ends_with(".toml") && !name.starts_with('.') {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}
