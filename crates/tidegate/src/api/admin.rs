//! Definitions and tokens.

use serde::{Deserialize, Serialize};
use tidegate_core::{Credential, Role};
use tidegate_defs::{Change, Diagnostic, SourceFile, Sources, Time};

/// Files of definitions to put in force.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Apply {
    pub files: Vec<SourceFile>,
    /// The files that calendars name, each under the path that its `ics` key has.
    #[serde(default)]
    pub attachments: Vec<SourceFile>,
    /// Where commands run and relative paths start. By default, the node's working directory.
    pub folder: Option<String>,
    /// Removes whatever the files don't define.
    #[serde(default)]
    pub prune: bool,
    /// Only says what would change.
    #[serde(default)]
    pub dry_run: bool,
}

impl From<Sources> for Apply {
    fn from(Sources { files, attachments, folder }: Sources) -> Self {
        Self {
            files,
            attachments,
            folder: Some(folder.to_string_lossy().into()),
            prune: false,
            dry_run: false,
        }
    }
}

/// What an `Apply` changed, or would.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Applied {
    /// The version now in force.
    pub version: u64,
    pub changes: Vec<Change>,
    /// What the files don't define, and `prune` would remove.
    pub kept: Vec<String>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct StoredDefinitions {
    pub version: u64,
    pub toml: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub user: String,
    pub role: Role,
    /// Limits a `submitter` or `worker` to these jobs.
    #[serde(default)]
    pub jobs: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TokenInfo {
    pub id: String,
    pub user: String,
    pub role: Role,
    pub jobs: Vec<String>,
    pub created_at: Time,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Tokens {
    pub tokens: Vec<TokenInfo>,
}

impl From<&Credential> for TokenInfo {
    fn from(credential: &Credential) -> Self {
        let Credential { id, user, role, jobs, created_at, hash: _ } = credential.clone();
        Self {
            id: id.into(),
            user: user.into(),
            role,
            jobs: jobs.into_iter().map(Into::into).collect(),
            created_at,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Created {
    /// Shown this once.
    pub token: String,
    #[serde(flatten)]
    pub info: TokenInfo,
}
