//! `token`.

use anyhow::Result;
use clap::Subcommand;
use tidegate::Role;
use tidegate::api::{Created, NewToken, Tokens};

use super::{Options, word};
use crate::output::{note, relative, say, table};

#[derive(Subcommand)]
pub enum Token {
    /// Make a token, and print it this once
    #[command(after_help = "Example:\n  tidegate token create shop --role submitter --job sync")]
    Create {
        /// Whose it is; runs and actions are recorded under this name
        user: String,
        /// viewer, submitter, worker, operator or admin
        #[arg(long, value_parser = word::<Role>)]
        role: Role,
        /// Limit a submitter or worker to this job; can be repeated
        #[arg(long = "job", value_name = "JOB")]
        jobs: Vec<String>,
    },
    /// List the tokens
    #[command(after_help = "Example:\n  tidegate token list")]
    List,
    /// Revoke a token
    #[command(after_help = "Example:\n  tidegate token revoke 3fa85f6457b2")]
    Revoke {
        /// Its id, from `token list`
        id: String,
    },
}

impl Token {
    pub async fn run(self, options: &Options) -> Result<()> {
        let client = options.client()?;
        match self {
            Self::Create { user, role, jobs } => {
                let created: Created = client.post(&["tokens"], &NewToken { user, role, jobs }).await?;
                options.report(&created, |Created { token, info }| {
                    note(format_args!("Token {} for {}. It is not shown again.", info.id, info.user));
                    say(token)
                })
            }
            Self::List => options.report(&client.get(&["tokens"]).await?, |Tokens { tokens }| {
                let rows = tokens.iter().map(|token| {
                    let jobs = if token.jobs.is_empty() { "all".into() } else { token.jobs.join(", ") };
                    [
                        token.id.clone(),
                        token.user.clone(),
                        token.role.to_string(),
                        jobs,
                        relative(token.created_at),
                    ]
                });
                table(["ID", "USER", "ROLE", "JOBS", "CREATED"], rows)
            }),
            Self::Revoke { id } => {
                client.send(client.request(reqwest::Method::DELETE, &["tokens", &id])).await?;
                options.report(&serde_json::json!({ "revoked": id }), |_| {
                    say(format_args!("Revoked token {id}."))
                })
            }
        }
    }
}
