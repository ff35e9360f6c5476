//! Submitting to a domain on PostgreSQL without being one of its nodes.

use std::path::Path;
use std::sync::Arc;

use tidegate_core::Submission;
use tidegate_store::postgres::Database;

use crate::{Error, blocking};

/// It holds no state, and needs only the right to call `tidegate.submit`. So it can't check a run
/// against its job: one that doesn't fit becomes a failed run.
///
/// ```no_run
/// use tidegate::{Client, Submission};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let client = Client::connect("postgres://shop@db.example.com/jobs", "default").await?;
/// client.submit(vec![Submission::new("resize", "cat.png")?.idempotency_key("image-7")]).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Database>);

impl Client {
    /// `url` is a `postgres://` URL. A node must have started in the domain before a run is submitted.
    pub async fn connect(url: &str, domain: &str) -> Result<Self, Error> {
        let (url, domain) = (url.to_owned(), domain.to_owned());
        Ok(Self(Arc::new(blocking(move || Database::visit(&url, &domain)).await?)))
    }

    /// Returns once the runs are on disk, all or none. Nodes look for them every 100 ms.
    pub async fn submit(&self, runs: Vec<Submission>) -> Result<(), Error> {
        let database = self.0.clone();
        Ok(blocking(move || database.post(&runs)).await?)
    }
}

/// Fills an unused domain on PostgreSQL from a backup, or from the SQLite store of a stopped node.
pub async fn restore(file: &Path, url: &str, domain: &str) -> Result<(), Error> {
    let (file, url, domain) = (file.to_owned(), url.to_owned(), domain.to_owned());
    Ok(blocking(move || Database::join(&url, &domain)?.restore(&file)).await?)
}
