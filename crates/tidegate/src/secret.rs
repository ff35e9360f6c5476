//! Reading secrets at the moment they are needed, and keeping them out of what is stored.

use std::ops::Range;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use tidegate_defs::{Key, Secret, SecretPlace};

const MAX_SECRET_BYTES: u64 = 1 << 20;
/// Masking a shorter one would garble ordinary text, and so give it away.
const SHORTEST_MASKED: usize = 6;
const MASK: &[u8] = b"[secret]";

/// The secrets that one attempt has used. A backend or a script may well echo them.
#[derive(Default, Clone)]
pub(crate) struct Secrets {
    /// That of the attempt's run.
    pub(crate) key: Key,
    used: Vec<SecretString>,
    /// The end of a stream, if it may be the start of a secret.
    held: Vec<u8>,
}

impl Secrets {
    /// The error names where the secret should be, and never its value.
    pub(crate) async fn read(&mut self, Secret { place, prefix }: &Secret) -> Result<SecretString, String> {
        let value = match place {
            SecretPlace::Env(name) => {
                std::env::var(name).map_err(|_| "it is not set, or is not text".to_owned())
            }
            SecretPlace::File(path) => read_file(path).await,
            SecretPlace::ByKey(_) if self.key.is_empty() || self.key.contains('/') => {
                Err("only a run with a key that can name a file has one".into())
            }
            SecretPlace::ByKey(folder) => read_file(&folder.join(&*self.key)).await,
        };
        let value = value.map_err(|cause| format!("can't read a secret from {place}: {cause}"))?;
        // Editors add both of these.
        let value = value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        self.note(value);
        self.note_escaped(value);
        self.note_parts(value);
        Ok(format!("{prefix}{value}").into())
    }

    pub(crate) fn note(&mut self, value: &str) {
        self.used.extend((value.len() >= SHORTEST_MASKED).then(|| value.into()));
    }

    /// As a backend would quote it in JSON or in a URL.
    fn note_escaped(&mut self, value: &str) {
        let quoted = serde_json::Value::from(value).to_string();
        let json = &quoted[1..quoted.len() - 1];
        let encoded: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
        let mut forms = vec![json.into(), json.replace('/', "\\/"), encoded];
        forms.dedup();
        let forms = forms.iter().filter(|form| *form != value && value.len() >= SHORTEST_MASKED);
        forms.for_each(|form| self.note(form));
    }

    /// A URL is echoed in pieces, and any of those of a web address may be what is secret.
    fn note_parts(&mut self, value: &str) {
        let Some(url) = value.contains("://").then(|| url::Url::parse(value).ok()).flatten() else { return };
        let is_web = url.scheme().starts_with("http");
        let pairs = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let values = pairs.filter(|(name, _)| is_web || *name == "password").map(|(_, value)| value);
        values.chain(url.password()).chain(is_web.then(|| url.path())).for_each(|part| self.note(part));
        self.note_basic(value, None);
    }

    /// As the `Authorization` header has them.
    pub(crate) fn note_basic(&mut self, url: &str, password: Option<&str>) {
        let Ok(url) = url::Url::parse(url) else { return };
        let unescaped = |text| percent_decode_str(text).decode_utf8_lossy();
        if let Some(password) = password.map(Into::into).or(url.password().map(unescaped)) {
            self.note(&password);
            self.note(&BASE64_STANDARD.encode(format!("{}:{password}", unescaped(url.username()))));
        }
    }

    pub(crate) fn add(&mut self, others: &Self) {
        self.used.extend(others.used.iter().cloned());
    }

    pub(crate) fn mask_all(&mut self, text: &str) -> String {
        String::from_utf8_lossy(&[self.mask(text.as_bytes()), self.mask(&[])].concat()).into()
    }

    /// Masks the next piece of one stream. An empty piece ends the stream.
    pub(crate) fn mask(&mut self, piece: &[u8]) -> Vec<u8> {
        let text = [&std::mem::take(&mut self.held), piece].concat();
        let secrets = || self.used.iter().map(|secret| secret.expose_secret().as_bytes());
        // All are found before any is replaced, since one may be a part of another.
        let mut found: Vec<Range<usize>> = secrets()
            .flat_map(|secret| memmem::find_iter(&text, secret).map(|at| at..at + secret.len()))
            .collect();
        found.sort_by_key(|place| place.start);
        found.dedup_by(|next, place| {
            (next.start < place.end).then(|| place.end = place.end.max(next.end)).is_some()
        });
        let begun = secrets()
            .filter_map(|secret| (1..secret.len()).rev().find(|length| text.ends_with(&secret[..*length])));
        let mut end = text.len() - begun.max().filter(|_| !piece.is_empty()).unwrap_or(0);
        let (mut masked, mut rest) = (Vec::with_capacity(text.len()), 0);
        for place in found {
            if place.end > end {
                end = end.min(place.start);
                break;
            }
            masked.extend([&text[rest..place.start], MASK].concat());
            rest = place.end;
        }
        masked.extend(&text[rest..end]);
        self.held = text[end..].into();
        masked
    }
}

async fn read_file(path: &Path) -> Result<String, String> {
    match tokio::fs::metadata(path).await {
        Ok(found) if !found.is_file() || found.len() > MAX_SECRET_BYTES => {
            Err("it is not a small, regular file".into())
        }
        _ => tokio::fs::read_to_string(path).await.map_err(|error| error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_in_json_and_in_a_url() {
        let mut secrets = Secrets::default();
        secrets.note_escaped("ab/c\"d+e=");
        let masked = secrets.mask_all(r#"ab/c\"d+e= ab\/c\"d+e= ab%2Fc%22d%2Be%3D"#);
        assert_eq!(masked, "[secret] [secret] [secret]");
    }

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let text = b"a hunter22 b hunter22-admin hunt hunter22hunter";
        for size in 1..text.len() {
            let mut secrets = Secrets::default();
            ["hunter22", "hunter22-admin"].iter().for_each(|secret| secrets.note(secret));
            let masked: Vec<u8> =
                text.chunks(size).chain([&[][..]]).flat_map(|piece| secrets.mask(piece)).collect();
            assert_eq!(masked, b"a [secret] b [secret] hunt [secret]hunter");
        }
    }
}
