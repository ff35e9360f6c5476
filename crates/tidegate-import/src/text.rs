//! A file's bytes as text, however it was saved.

use encoding_rs::{Encoding, UTF_8};

use crate::{ImportError, Input};

pub(crate) fn decode(input: &Input) -> Result<String, ImportError> {
    // A byte-order mark wins over the encoding that is given.
    let (text, encoding, is_malformed) = declared(&input.bytes).unwrap_or(UTF_8).decode(&input.bytes);
    // A value in an unknown encoding can't be guessed, but a comment isn't read.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let is_comment =
        |line: &str| !text.trim_start().starts_with('<') && line.trim_start().starts_with(['#', ';']);
    let is_spoilt = |line: &str| line.contains(char::REPLACEMENT_CHARACTER) && !is_comment(line);
    // UTF-16 with no byte-order mark is often valid UTF-8, full of NULs.
    if is_malformed && text.lines().any(is_spoilt) || text.contains('\0') {
        let cause = format!("it is not valid {} text; save it as UTF-8", encoding.name());
        return Err(ImportError::file(&input.name, cause));
    }
    Ok(text)
}

/// What XML's declaration names, unless the file has been saved as UTF-8 since.
fn declared(bytes: &[u8]) -> Option<&'static Encoding> {
    let start = &bytes[..std::str::from_utf8(bytes).err()?.valid_up_to()];
    let (declaration, _) =
        std::str::from_utf8(start).ok()?.trim_start().strip_prefix("<?xml")?.split_once("?>")?;
    let label = declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
    Encoding::for_label(label.as_bytes()).filter(|encoding| encoding.is_ascii_compatible())
}
