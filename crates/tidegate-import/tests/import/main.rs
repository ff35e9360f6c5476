//! Imports of each format, checked by their exact values and by the parser of definitions.

mod crontab;
mod files;
mod mutations;
mod servers;

use tidegate_defs::{Definitions, Sources};
use tidegate_import::{Imported, Input, Options, Verdict};

fn input(name: &str, bytes: impl AsRef<[u8]>) -> Input {
    Input { name: name.into(), bytes: bytes.as_ref().into() }
}

#[track_caller]
fn import(files: &[(&str, &str)], options: &Options) -> Imported {
    let inputs: Vec<Input> = files.iter().map(|(name, text)| input(name, text)).collect();
    let imported = tidegate_import::import(&inputs, options).unwrap();
    let checked = Definitions::parse(&Sources::text(&imported.definitions)).unwrap();
    assert!(checked.warnings.is_empty(), "{:?}", checked.warnings);
    imported
}

#[track_caller]
fn assert_defines(imported: &Imported, expected: &str) {
    let parse = |text: &str| text.parse::<toml::Table>().unwrap();
    assert_eq!(parse(&imported.definitions), parse(expected), "{}", imported.definitions);
}

fn settings(imported: &Imported, verdict: Verdict) -> Vec<&str> {
    imported.remarks.iter().filter(|each| each.verdict == verdict).map(|each| each.setting.as_str()).collect()
}
