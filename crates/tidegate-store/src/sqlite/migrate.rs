//! The store's format version, and the steps from each to the next.

use std::path::Path;

use rusqlite::Connection;

use crate::StoreError;

/// "Tide", in SQLite's header.
const APPLICATION_ID: u32 = 0x5469_6465;

/// Format N is what the first N of these make. A released step is never edited.
pub(super) const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];

/// Zero for an empty database.
pub(super) fn format(connection: &Connection, path: &Path) -> Result<u32, StoreError> {
    let number = |sql| connection.query_one(sql, [], |row| row.get::<_, u32>(0));
    let (found, known) = (number("PRAGMA user_version")?, MIGRATIONS.len() as u32);
    if number("SELECT count(*) FROM sqlite_schema")? == 0 {
        Ok(0)
    } else if number("PRAGMA application_id")? != APPLICATION_ID {
        Err(StoreError::Foreign(path.into()))
    } else if found > known {
        Err(StoreError::Newer { found, known })
    } else {
        Ok(found)
    }
}

/// Takes all the missing steps in one transaction, so that a crash leaves the old format whole.
pub(super) fn upgrade(connection: &mut Connection, from: u32, migrations: &[&str]) -> rusqlite::Result<()> {
    let missing = &migrations[from as usize..];
    if missing.is_empty() {
        return Ok(());
    }
    let transaction = connection.transaction()?;
    missing.iter().try_for_each(|step| transaction.execute_batch(step))?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", migrations.len())?;
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_takes_all_missing_steps_or_none() {
        let mut connection = Connection::open_in_memory().unwrap();
        upgrade(&mut connection, 0, &MIGRATIONS[..1]).unwrap();
        let added = "ALTER TABLE head ADD COLUMN extra INTEGER DEFAULT 7";
        let extra = |connection: &Connection| {
            connection.query_one("SELECT extra FROM head", [], |row| row.get::<_, u8>(0))
        };

        assert!(upgrade(&mut connection, 1, &[MIGRATIONS[0], added, "not SQL"]).is_err());
        assert_eq!(format(&connection, Path::new("")).unwrap(), 1);
        assert!(extra(&connection).is_err());

        upgrade(&mut connection, 1, &[MIGRATIONS[0], added]).unwrap();
        assert_eq!(extra(&connection).unwrap(), 7);
    }
}
