//! Making a run's input of what was read.

use std::io::Write;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tidegate_connect::Fault;
use tidegate_core::Arrival;
use tidegate_defs::{Format, Json, JsonError, MAX_JSON_BYTES, MAX_KEY_BYTES, Name, Source};

use super::reader::Reader;

pub(super) type About = Map<String, Value>;

/// The run's idempotency key.
pub(super) fn identity(source: &Source, id: &str) -> Name {
    let key = format!("{}:{id}", source.name);
    let fits = key.len() <= MAX_KEY_BYTES && !key.contains('\0');
    if fits { key.into() } else { format!("{}#{}", source.name, hex::encode(Sha256::digest(id))).into() }
}

/// Why a body makes no input.
pub(super) struct Unreadable {
    pub(super) cause: String,
    /// It is JSON that breaks off, as when it is still being written.
    pub(super) is_unfinished: bool,
}

pub(super) fn decode(source: &Source, bytes: &[u8], about: &About) -> Result<Json, Unreadable> {
    let unreadable = |error: JsonError| Unreadable {
        is_unfinished: matches!(&error, JsonError::Syntax(syntax) if syntax.is_eof()),
        cause: match error {
            JsonError::Syntax(_) => {
                format!("it is {error}; if it isn't meant to be, set the source's `format`")
            }
            _ => format!("it can't be an input: {error}"),
        },
    };
    let text = || {
        let not_text = |error| Unreadable {
            cause: format!("it is not UTF-8: {error}; convert it, or read it with format = \"base64\""),
            is_unfinished: false,
        };
        str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}')).map_err(not_text)
    };
    let body = match source.format {
        Format::Path => return Json::from_value(about).map_err(unreadable),
        _ if bytes.len() > MAX_JSON_BYTES => Err(JsonError::TooLarge(bytes.len())),
        Format::Json => Json::parse(text()?),
        Format::Text => Json::from_value(text()?),
        Format::Base64 => Json::from_value(&BASE64_STANDARD.encode(bytes)),
    };
    #[derive(serde::Serialize)]
    struct Envelope<'a> {
        #[serde(flatten)]
        about: &'a About,
        body: Json,
    }
    body.and_then(|body| if source.envelope { Json::from_value(&Envelope { about, body }) } else { Ok(body) })
        .map_err(unreadable)
}

/// A field of a JSON message, as text.
pub(super) fn field(bytes: &[u8], name: &str) -> Option<String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let fields: std::collections::HashMap<Name, &RawValue> = serde_json::from_slice(bytes).ok()?;
    let value = Some(fields.get(name)?.get()).filter(|value| !["null", "\"\""].contains(value))?;
    Some(serde_json::from_str(value).unwrap_or_else(|_| value.into()))
}

impl Reader {
    pub(super) fn arrival(&self, input: Json, identity: Option<Name>) -> Arrival {
        Arrival::new(&self.source, input, identity, &self.handle.published().definitions())
    }

    /// A failed run that keeps the body: in its input, or in the data folder if it is too large.
    pub(super) async fn failure(
        &self,
        bytes: &[u8],
        mut about: About,
        identity: Option<Name>,
        cause: String,
    ) -> Result<Arrival, Fault> {
        let inline = (bytes.len() <= MAX_JSON_BYTES).then(|| match str::from_utf8(bytes) {
            Ok(text) => ("text".into(), text.into()),
            Err(_) => ("base64".into(), BASE64_STANDARD.encode(bytes).into()),
        });
        about.extend(inline);
        if let Some(input) = Json::from_value(&about).ok().filter(|_| bytes.len() <= MAX_JSON_BYTES) {
            return Ok(Arrival::unreadable(&self.source, input, identity, cause));
        }
        let (folder, bytes) = (self.handle.data_folder().join("unreadable"), bytes.to_vec());
        let path = crate::blocking(move || save(&folder, &bytes))
            .await
            .map_err(|error| Fault::from(error).during("can't keep a large body"))?;
        let input = Json::from_value(&json!({ "kept_in": path })).expect("a path is small");
        Ok(Arrival::unreadable(&self.source, input, identity, format!("{cause}; its body is kept in {path}")))
    }
}

fn save(folder: &Path, bytes: &[u8]) -> std::io::Result<String> {
    std::fs::create_dir_all(folder)?;
    let path = std::path::absolute(folder.join(hex::encode(Sha256::digest(bytes))))?;
    let mut file = std::fs::File::create(&path)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    std::fs::File::open(folder)?.sync_all().map(|()| path.to_string_lossy().into())
}
