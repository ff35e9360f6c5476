//! The schema's format version, and the steps from each to the next.

use super::session::Session;
use crate::StoreError;
use crate::sql::{Result, Snapshot};

/// Format N is what the first N of these make. A released step is never edited.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];

pub(super) fn upgrade(session: &Session) -> Result<()> {
    let snapshot: &dyn Snapshot = session;
    let text = |sql| Ok::<_, StoreError>(snapshot.all(sql, &[], |row| row.name(0))?.concat());
    let encoding = text("SELECT current_setting('server_encoding')")?;
    if encoding != "UTF8" {
        return Err(StoreError::Setup(format!(
            "the database's encoding is {encoding}, which can't hold every input; use UTF8"
        )));
    }
    let format = || match &*text("SELECT to_regclass('tidegate.format')::text")? {
        "" => Ok(0),
        _ => snapshot
            .all("SELECT version FROM tidegate.format", &[], |row| row.number::<u32>(0))
            .map(|found| found.into_iter().sum::<u32>()),
    };
    let known = MIGRATIONS.len() as u32;
    if format()? == known {
        return Ok(());
    }
    // Nodes that start together take turns here. A step gives way rather than stall running nodes.
    session.execute("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1416193125, 0); SET LOCAL lock_timeout = '2s'")?;
    // Someone may have made the schema for a role that can't make one itself.
    if text("SELECT nspname::text FROM pg_namespace WHERE nspname = 'tidegate'")?.is_empty() {
        session.execute("CREATE SCHEMA tidegate")?;
    }
    session.execute("CREATE TABLE IF NOT EXISTS tidegate.format (version bigint NOT NULL)")?;
    let found = format()?;
    let missing = MIGRATIONS.get(found as usize..).ok_or(StoreError::Newer { found, known })?;
    missing.iter().try_for_each(|step| session.execute(step))?;
    session.execute(&format!(
        "DELETE FROM tidegate.format; INSERT INTO tidegate.format VALUES ({known}); COMMIT"
    ))
}
