//! Reading a secret at the moment it is needed, so that a changed one needs no restart.

use secrecy::SecretString;
use tidegate_defs::{Secret, SecretPlace};

/// The error names where the secret should be, and never its value.
pub(super) async fn read(Secret { place, prefix }: &Secret) -> Result<SecretString, String> {
    let value = match place {
        SecretPlace::Env(name) => std::env::var(name).map_err(|_| "it is not set, or is not text".to_owned()),
        SecretPlace::File(path) => tokio::fs::read_to_string(path).await.map_err(|error| error.to_string()),
    };
    let value = value.map_err(|cause| format!("can't read a secret from {place}: {cause}"))?;
    // Editors add both of these.
    let value = value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    Ok(format!("{prefix}{value}").into())
}
