//! The shared back end. PostgreSQL gives the domain's turns their order, and is all that its nodes
//! talk to.
//!
//! No statement is prepared by name, since those collide behind a transaction pooler. The frequent
//! ones are functions instead, whose plans the server keeps.

mod chores;
mod database;
mod fold;
mod lock;
mod migrate;
mod pulse;
mod restore;
mod session;
mod write;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use database::{Database, DomainRow};
pub use pulse::{Heard, Member, Pulse};
use session::{Params, Session};
use tidegate_core::{Head, NodeId, State};
use tidegate_defs::{Name, Time};

use crate::sql::{Result, Row, Snapshot};
use crate::{Batch, Entry, Fetched, Mail, Material, Needs, News, Store, StoreError, Sweep, journal, load};

/// How long a node goes on asking whether a commit landed before it gives its callers an error.
const SETTLE_FOR: Duration = Duration::from_secs(10);
/// A node further behind than this catches up without the lock.
const ENTRIES_AT_ONCE: usize = 100;

/// A node is busy if a turn begins this soon after the last.
const BUSY_WITHIN: Duration = Duration::from_millis(2);
/// A turn that began ahead has an old reading of the clock, so now and then one must not.
const READ_CLOCK_EVERY: Duration = Duration::from_millis(250);

/// An entry's place. A promoted standby can lack entries and reuse their numbers, but not their ids.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Mark {
    turn: u64,
    id: i64,
    /// PostgreSQL's own count of promotions.
    timeline: i64,
}

pub struct Postgres {
    database: Arc<Database>,
    node: NodeId,
    /// Dropped after any error, since it may be in the middle of anything.
    session: Option<Session>,
    /// The last entry that the state has.
    mark: Mark,
    /// The database's timeline when the lock was taken.
    timeline: i64,
    /// The journal no longer has an entry that this node had seen.
    forked_on: Option<i64>,
    has_peers: bool,
    /// A busy node that is alone sends the beginning of each turn with the commit of the last, which
    /// saves a round trip. It keeps nobody waiting by that.
    ahead: Option<lock::Ahead>,
    is_busy: bool,
    committed_at: Instant,
    read_clock_at: Instant,
}

impl Postgres {
    pub fn new(database: Arc<Database>, node: NodeId) -> Self {
        Self {
            database,
            node,
            session: None,
            mark: Mark::default(),
            timeline: 0,
            forked_on: None,
            has_peers: true,
            ahead: None,
            is_busy: false,
            committed_at: Instant::now(),
            read_clock_at: Instant::now(),
        }
    }

    fn with_session<T>(&mut self, work: impl FnOnce(&mut Self, &Session) -> Result<T>) -> Result<T> {
        self.relax();
        let session = self.session.take().map_or_else(|| self.database.connect(), Ok)?;
        let result = work(self, &session).inspect_err(|_| self.ahead = None)?;
        self.session = Some(session);
        Ok(result)
    }

    fn news_query(&self, function: &str, since: Mark) -> (String, Params<'static>) {
        let params =
            Params::new(self.database.domain).integer(since.turn as i64).integer(ENTRIES_AT_ONCE as i64);
        (format!("SELECT * FROM tidegate.{function}($1, $2, $3)"), params)
    }

    /// The first row is the clock, and the second the entry that this node has already.
    fn read_news(&mut self, rows: &[tokio_postgres::Row]) -> Result<News> {
        let mut rows = rows.iter().map(|row| row as &dyn Row);
        let clock = rows.next().ok_or_else(|| StoreError::Unreadable("the clock".into()))?;
        self.timeline = clock.number(5)?;
        let mut news =
            News { wall: clock.time(2)?, is_behind: rows.len() >= ENTRIES_AT_ONCE, ..News::default() };
        match rows.next().map(mark).transpose()? {
            Some(known) if known == self.mark => {}
            Some(later) if later.turn > self.mark.turn => news.must_reload = true,
            _ => (news.must_reload, self.forked_on) = (true, Some(self.mark.timeline)),
        }
        for row in rows.filter(|_| !news.must_reload).collect::<Vec<_>>() {
            let Some(facts) = journal::decode(row.bytes(6)?) else {
                return Ok(News { must_reload: true, ..news });
            };
            news.entries.push(Entry { head: load::read_head(row)?, facts });
            self.mark = mark(row)?;
        }
        Ok(news)
    }

    fn fetch(&self, session: &Session, needs: &Needs) -> Result<Fetched> {
        let domain = self.database.domain;
        let mut found = Vec::new();
        if !needs.identities.is_empty() {
            let identities = &needs.identities;
            let params = Params::new(domain)
                .texts(identities, |(job, _)| job.as_str())
                .texts(identities, |(_, key)| key.as_str());
            for row in session.query("SELECT * FROM tidegate.find_identities($1, $2, $3)", &params)? {
                let row: &dyn Row = &row;
                found.push(((row.name(1)?, row.name(2)?), row.id(0)?));
            }
        }
        let mut mail = hashbrown::HashSet::new();
        if !needs.mail.is_empty() {
            let sql = "DELETE FROM tidegate.submissions WHERE domain = $1 AND id = ANY ($2) RETURNING id";
            mail = session
                .query(sql, &Params::new(domain).integers(&needs.mail, |id| *id))?
                .iter()
                .map(|row| row.get(0))
                .collect();
        }
        Ok(Fetched { mail, ..load::fetch(session, needs, found)? })
    }

    /// A commit whose reply was lost can still land. Once the lock is ours, it has or never will.
    fn settle(&mut self, sent: Mark, batch: &Batch, error: StoreError) -> Result<Vec<Material>> {
        let deadline = Instant::now() + SETTLE_FOR;
        loop {
            let looked = self.with_session(|_, session| {
                lock::begin(session)?;
                let sql = format!("SELECT id FROM @journal WHERE turn = {} AND id = {}", sent.turn, sent.id);
                let landed = !(session as &dyn Snapshot).all(&sql, &[], |_| Ok(()))?.is_empty();
                let materials =
                    landed.then(|| batch.materials(|runs| load::materials(session, runs))).transpose()?;
                session.execute("ROLLBACK").map(|()| materials)
            });
            match looked {
                Ok(materials) => return materials.ok_or(error),
                Err(StoreError::Unreadable(_)) => return Err(StoreError::InDoubt(Box::new(error))),
                Err(_) if Instant::now() >= deadline => return Err(StoreError::InDoubt(Box::new(error))),
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    }
}

fn mark(row: &dyn Row) -> Result<Mark> {
    Ok(Mark { turn: row.number(0)?, id: row.number(4)?, timeline: row.number(5)? })
}

impl Store for Postgres {
    fn identity(&self) -> &str {
        &self.database.identity
    }

    fn load(&mut self, new: &mut dyn FnMut(Option<Head>, Time) -> State) -> Result<State> {
        self.with_session(|this, session| {
            // Waits out any commit of ours that is still in doubt, and shows whether ours were lost.
            let (sql, params) = this.news_query("begin_turn", this.mark);
            let (rows, known) = (lock::take(session, &sql, &params)?, this.mark);
            let wall = this.read_news(&rows)?.wall.unwrap_or_default();
            this.forked_on = this.forked_on.filter(|_| known != Mark::default());
            session.execute(&format!("ROLLBACK; {}", database::BEGIN_READING))?;
            let snapshot: &dyn Snapshot = session;
            let mut state = new(load::head(snapshot)?, wall);
            load::fill(snapshot, &mut state)?;
            this.mark = snapshot
                .all("SELECT turn, last_run, wall, steady, id, timeline FROM @head", &[], mark)?
                .pop()
                .unwrap_or_default();
            session.execute("COMMIT").map(|()| state)
        })
    }

    fn catch_up(&mut self) -> Result<News> {
        self.with_session(|this, session| {
            let (sql, params) = this.news_query("news", this.mark);
            this.read_news(&session.query(&sql, &params)?)
        })
    }

    fn begin(&mut self, needs: &Needs) -> Result<(News, Option<Fetched>)> {
        let (known, ahead) = (self.mark, self.ahead.take());
        self.is_busy = self.committed_at.elapsed() < BUSY_WITHIN;
        let begun = self.with_session(|this, session| {
            let mut news = match ahead.map(|ahead| ahead.taken(session)).transpose()?.flatten() {
                Some(rows) => News { wall: None, ..this.read_news(&rows)? },
                None => {
                    let (sql, params) = this.news_query("begin_turn", known);
                    this.read_clock_at = Instant::now();
                    this.read_news(&lock::take(session, &sql, &params)?)?
                }
            };
            this.is_busy &= news.entries.is_empty();
            if news.must_reload || news.is_behind {
                return session.execute("ROLLBACK").map(|()| (news, None));
            }
            // Whoever writes the first entry on a new timeline has dealt with the failover.
            news.has_failed_over =
                this.mark.timeline != this.timeline || this.forked_on == Some(this.timeline);
            Ok((news, Some(this.fetch(session, needs)?)))
        });
        // The entries that were read never reach the state.
        begun.inspect_err(|_| self.mark = known)
    }

    fn commit(&mut self, batch: &Batch) -> Result<Vec<Material>> {
        if batch.facts.is_empty() && batch.logs.is_empty() && !batch.took_mail {
            return self.with_session(|_, session| session.execute("ROLLBACK").map(|()| Vec::new()));
        }
        let sent = Mark { turn: batch.head.turn, id: random_id(), timeline: self.timeline };
        let hint = self.has_peers.then_some(self.node);
        let goes_on = self.is_busy && !self.has_peers && self.read_clock_at.elapsed() < READ_CLOCK_EVERY;
        let next = (goes_on && !batch.facts.is_empty()).then(|| self.news_query("begin_turn", sent));
        let written = self.with_session(|this, session| {
            let then = || this.ahead = next.map(|(sql, params)| lock::Ahead::send(session, sql, params));
            write::commit(session, batch, sent, hint, then)
        });
        self.committed_at = Instant::now();
        let materials = match written {
            Err(error) if batch.facts.is_empty() => return Err(error),
            Err(error) => self.settle(sent, batch, error)?,
            Ok(materials) => materials,
        };
        if !batch.facts.is_empty() {
            (self.mark, self.forked_on) = (sent, None);
        }
        Ok(materials)
    }

    fn mail(&mut self) -> Result<Vec<Mail>> {
        self.with_session(|_, session| chores::mail(session))
    }

    fn fold(&mut self, now: Time) -> Result<()> {
        self.with_session(|_, session| fold::fold(session, now))
    }

    fn sweep(&mut self, sweep: Sweep) -> Result<bool> {
        self.with_session(|_, session| fold::sweep(session, sweep))
    }

    fn sweep_events(&mut self, before: Time, through: u64) -> Result<bool> {
        self.with_session(|_, session| chores::sweep_events(session, before, through))
    }

    fn tidy(&mut self) -> Result<()> {
        self.with_session(|_, session| chores::tidy(session))
    }

    fn is_poised(&self) -> bool {
        self.ahead.is_some()
    }

    fn relax(&mut self) {
        if let Some(ahead) = self.ahead.take() {
            let give_back =
                |session: &Session| ahead.taken(session)?.map_or(Ok(()), |_| session.execute("ROLLBACK"));
            self.session = self.session.take().and_then(|session| give_back(&session).ok().map(|()| session));
        }
    }

    fn set_has_peers(&mut self, has_peers: bool) {
        self.has_peers = has_peers;
    }
}

fn random_id() -> i64 {
    getrandom::u64().expect("the operating system gives random bytes").cast_signed()
}

fn channel(domain: i32) -> Name {
    format!("tidegate_{domain}").into()
}
