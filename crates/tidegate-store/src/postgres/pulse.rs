//! A node's heartbeat, on a connection of its own, so that no turn or load can delay it.

use std::sync::Arc;
use std::time::Duration;

use tidegate_core::NodeId;
use tokio_postgres::types::Type;

use super::session::{Params, Session};
use super::{Database, channel};
use crate::sql::{Result, Row};

const PATIENCE: Duration = Duration::from_secs(3);

pub struct Pulse {
    database: Arc<Database>,
    node: NodeId,
    session: Option<Session>,
}

#[derive(Debug, Clone)]
pub struct Heard {
    /// The last in the journal.
    pub turn: u64,
    pub has_mail: bool,
    /// Every node, after a heartbeat.
    pub members: Vec<Member>,
}

#[derive(Debug, Clone)]
pub struct Member {
    pub node: NodeId,
    pub beats: u64,
    /// Since its last heartbeat, on the database's clock.
    pub age: Duration,
    pub presence: String,
}

impl Pulse {
    pub fn new(database: Arc<Database>, node: NodeId) -> Self {
        Self { database, node, session: None }
    }

    /// With `presence` it is a heartbeat too. `turn` is the last that the node has applied.
    pub fn look(&mut self, turn: u64, presence: Option<&str>) -> Result<Heard> {
        let session = self.session.take().map_or_else(|| self.connect(), Ok)?;
        let params = Params::new(session.domain)
            .integer(self.node.0.cast_signed())
            .integer(turn as i64)
            .with(presence, Type::TEXT);
        let rows = session.query("SELECT * FROM tidegate.pulse($1, $2, $3, $4)", &params)?;
        self.session = Some(session);
        let member = |row: &dyn Row| {
            let age = Duration::from_micros(row.number::<i64>(2)?.max(0).unsigned_abs());
            let node = NodeId(row.number::<i64>(0)?.cast_unsigned());
            Ok(Member { node, beats: row.number(1)?, age, presence: row.name(3)?.into() })
        };
        let mut members = rows.iter().map(|row| member(row)).collect::<Result<Vec<_>>>()?;
        // The first row has the journal's last turn and the mail's flag in those two columns.
        let first = members.remove(0);
        Ok(Heard { turn: first.node.0, has_mail: first.beats > 0, members })
    }

    /// True if someone said within `patience` that there is news. A pooler passes on no such hint.
    pub fn wait_for_hint(&self, patience: Duration) -> bool {
        match &self.session {
            Some(session) => session.wait_for_hint(patience),
            None => {
                std::thread::sleep(patience);
                false
            }
        }
    }

    /// Removes nodes that are known to have ended.
    pub fn remove(&self, nodes: &[NodeId]) -> Result<()> {
        let Some(session) = &self.session else { return Ok(()) };
        let params = Params::new(session.domain).integers(nodes, |node| node.0.cast_signed());
        session.query("DELETE FROM tidegate.nodes WHERE domain = $1 AND id = ANY ($2)", &params).map(drop)
    }

    fn connect(&self) -> Result<Session> {
        let mut session =
            Session::open(&self.database.address, self.database.domain, self.node.0.to_string())?;
        session.patience = PATIENCE;
        session.execute(&format!("LISTEN {}", channel(session.domain))).map(|()| session)
    }
}
