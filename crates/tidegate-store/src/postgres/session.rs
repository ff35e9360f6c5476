//! One connection, driven by the thread that uses it, with a deadline on every wait.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, lazy, poll_fn, try_join_all};
use futures_util::{FutureExt, TryStreamExt};
use tidegate_connect::postgres::Address;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Error};

use crate::StoreError;
use crate::sql::{Result, Row, Snapshot, Value, Visit, unreadable};

/// For the next thing that the server should say. A dead peer says nothing, not even that.
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) type Rows = Vec<tokio_postgres::Row>;

pub(super) struct Session {
    /// Only absent while it is being dropped.
    runtime: Option<Runtime>,
    pub(super) client: Arc<Client>,
    pub(super) domain: i32,
    pub(super) patience: Duration,
    /// Rung by a notification, unless its text is the one to ignore.
    hint: Arc<Notify>,
}

impl Session {
    pub(super) fn open(address: &Address, domain: i32, ignored_hint: String) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime =
            runtime.map_err(|error| StoreError::Setup(format!("can't connect to PostgreSQL: {error}")))?;
        // The driver's own timeout ends with the TCP handshake.
        let patience = address
            .config
            .get_connect_timeout()
            .map_or(PATIENCE, |each| *each * (1 + address.config.get_hosts().len() as u32));
        let connected = runtime.block_on(async {
            tokio::time::timeout(patience, address.config.connect(address.tls.clone())).await
        });
        let (client, mut connection) = connected.map_err(|_| StoreError::Silent(patience))??;
        let hint = Arc::new(Notify::new());
        let ring = hint.clone();
        runtime.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if matches!(message, AsyncMessage::Notification(sent) if sent.payload() != ignored_hint) {
                    ring.notify_one();
                }
            }
        });
        Ok(Self { runtime: Some(runtime), client: client.into(), domain, patience: PATIENCE, hint })
    }

    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("it is not being dropped").block_on(work)
    }

    pub(super) fn wait<T>(&self, work: impl Future<Output = std::result::Result<T, Error>>) -> Result<T> {
        let answer = self.block_on(async { tokio::time::timeout(self.patience, work).await });
        Ok(answer.map_err(|_| StoreError::Silent(self.patience))??)
    }

    /// True if a notification came within `patience`.
    pub(super) fn wait_for_hint(&self, patience: Duration) -> bool {
        self.block_on(async { tokio::time::timeout(patience, self.hint.notified()).await.is_ok() })
    }

    pub(super) fn execute(&self, sql: &str) -> Result<()> {
        self.wait(self.client.batch_execute(sql))
    }

    pub(super) fn query(&self, sql: &str, params: &Params) -> Result<Rows> {
        self.wait(send(&self.client, sql, params))
    }

    /// Sends them all without waiting in between, and gives the rows of each.
    pub(super) fn pipeline(&self, statements: &[(&str, Params)]) -> Result<Vec<Rows>> {
        self.pipeline_then(statements, || ())
    }

    /// What `then` sends goes behind them.
    pub(super) fn pipeline_then(
        &self,
        statements: &[(&str, Params)],
        then: impl FnOnce(),
    ) -> Result<Vec<Rows>> {
        // Past 30 futures, `try_join_all` no longer polls them in order.
        assert!(statements.len() <= 30);
        let answers = try_join_all(statements.iter().map(|(sql, params)| send(&self.client, sql, params)));
        self.wait(join(answers, lazy(|_| then())).map(|(answers, ())| answers))
    }
}

pub(super) async fn send(
    client: &Client,
    sql: &str,
    params: &Params<'_>,
) -> std::result::Result<Rows, Error> {
    client.query_typed_raw(sql, params.typed()).await?.try_collect().await
}

impl Drop for Session {
    /// The usual drop panics inside another runtime.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Snapshot for Session {
    fn each(&self, sql: &str, values: &[Value], visit: Visit) -> Result<()> {
        InDomain(self, self.domain).each(sql, values, visit)
    }

    fn for_pairs_with(&self, sql: &str, pairs: &[(u64, u64)], values: &[Value], visit: Visit) -> Result<()> {
        InDomain(self, self.domain).for_pairs_with(sql, pairs, values, visit)
    }
}

/// A session that reads any domain's tables.
pub(super) struct InDomain<'a>(pub(super) &'a Session, pub(super) i32);

impl Snapshot for InDomain<'_> {
    fn each(&self, sql: &str, values: &[Value], visit: Visit) -> Result<()> {
        self.visit(sql, Params::default(), values, visit)
    }

    /// `OFFSET 0` makes it one index search a pair, whatever the statistics say.
    fn for_pairs_with(&self, sql: &str, pairs: &[(u64, u64)], values: &[Value], visit: Visit) -> Result<()> {
        let each = sql.replace("$1", "pair.one").replace("$2", "pair.other");
        let sql =
            format!("SELECT found.* FROM unnest($1, $2) pair (one, other), LATERAL ({each} OFFSET 0) found");
        self.visit(&sql, Params::default().pairs(pairs), values, visit)
    }
}

impl InDomain<'_> {
    fn visit<'a>(&self, sql: &str, params: Params<'a>, values: &[Value<'a>], visit: Visit) -> Result<()> {
        let Self(session, domain) = self;
        let in_domain = |rest: &str| {
            let (table, rest) =
                rest.split_at(rest.find(|each: char| !matches!(each, 'a'..='z' | '_')).unwrap_or(rest.len()));
            format!("(SELECT * FROM tidegate.{table} WHERE domain = {domain}) {table}{rest}")
        };
        let mut parts = sql.split('@');
        let sql: String = parts.next().map(String::from).into_iter().chain(parts.map(in_domain)).collect();
        let params = values.iter().fold(params, |params, value| params.value(*value));
        let mut rows = std::pin::pin!(session.wait(session.client.query_typed_raw(&sql, params.typed()))?);
        // Rows come in bunches, and most need no wait.
        while let Some(row) =
            rows.try_next().now_or_never().map_or_else(|| session.wait(rows.try_next()), |row| Ok(row?))?
        {
            visit(&row)?;
        }
        Ok(())
    }
}

impl Row for tokio_postgres::Row {
    fn integer(&self, index: usize) -> Result<Option<i64>> {
        get(self, index)
    }

    fn text(&self, index: usize) -> Result<Option<&str>> {
        get(self, index)
    }

    fn bytes(&self, index: usize) -> Result<&[u8]> {
        get(self, index)
    }
}

fn get<'a, T: FromSql<'a>>(row: &'a tokio_postgres::Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(|_| unreadable(index))
}

/// A statement's parameters. An unnamed statement must say their types itself.
#[derive(Default)]
pub(super) struct Params<'a>(Vec<(Box<dyn ToSql + Send + Sync + 'a>, Type)>);

impl<'a> Params<'a> {
    /// The domain is `$1`.
    pub(super) fn new(domain: i32) -> Self {
        Self::default().with(domain, Type::INT4)
    }

    pub(super) fn with(mut self, value: impl ToSql + Send + Sync + 'a, kind: Type) -> Self {
        self.0.push((Box::new(value), kind));
        self
    }

    fn value(self, value: Value<'a>) -> Self {
        match value {
            Value::Integer(number) => self.with(number, Type::INT8),
            // Text can't hold a NUL, so nothing stored has one, or this in its place.
            Value::Text(text) => self.with(text.map(|text| text.replace('\0', "\u{10ffff}")), Type::TEXT),
            Value::Bytes(bytes) => self.with(bytes, Type::BYTEA),
        }
    }

    pub(super) fn integer(self, number: i64) -> Self {
        self.with(number, Type::INT8)
    }

    pub(super) fn integers<I: IntoIterator, T: Into<Option<i64>>>(
        self,
        items: I,
        each: impl Fn(I::Item) -> T,
    ) -> Self {
        self.with(items.into_iter().map(|item| each(item).into()).collect::<Vec<_>>(), Type::INT8_ARRAY)
    }

    /// As two arrays.
    pub(super) fn pairs(self, pairs: &[(u64, u64)]) -> Self {
        self.integers(pairs, |pair| pair.0 as i64).integers(pairs, |pair| pair.1 as i64)
    }

    pub(super) fn texts<I: IntoIterator, T: ToSql + Send + Sync + 'a>(
        self,
        items: I,
        each: impl Fn(I::Item) -> T,
    ) -> Self {
        self.with(items.into_iter().map(each).collect::<Vec<_>>(), Type::TEXT_ARRAY)
    }

    fn typed(&self) -> Vec<(&(dyn ToSql + Sync), Type)> {
        self.0.iter().map(|(value, kind)| (&**value as _, kind.clone())).collect()
    }
}
