//! Standard Webhooks signatures.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::{HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;
use tidegate_defs::Time;

/// `None` if the key is not base64, with or without `whsec_` before it.
pub(super) fn headers(key: &SecretString, id: &str, body: &str) -> Option<Vec<(HeaderName, HeaderValue)>> {
    let timestamp = Time::now().timestamp().as_second().to_string();
    let signature = signature(key.expose_secret(), id, &timestamp, body)?;
    let all = [("webhook-id", id), ("webhook-timestamp", &timestamp), ("webhook-signature", &signature)];
    all.into_iter().map(|(name, value)| Some((HeaderName::from_static(name), value.parse().ok()?))).collect()
}

fn signature(key: &str, id: &str, timestamp: &str, body: &str) -> Option<String> {
    let key = STANDARD_NO_PAD.decode(key.trim().trim_start_matches("whsec_").trim_end_matches('=')).ok()?;
    let mut mac = Hmac::<Sha256>::new_from_slice(&key).ok().filter(|_| !key.is_empty())?;
    [id, ".", timestamp, ".", body].iter().for_each(|part| mac.update(part.as_bytes()));
    Some(format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes())))
}
