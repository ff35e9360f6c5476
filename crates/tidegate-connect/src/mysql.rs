//! MySQL and MariaDB.

use std::time::Duration;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Column, Conn, Error, Opts, OptsBuilder, Params, SslOpts, Value};
use tidegate_defs::Param;

use crate::endpoint::is_this_machine;
use crate::{Database, Endpoint, Fault, Link, Result, Rows, blocking, rows, tls};

const BINARY_CHARSET: u16 = 63;
const NO_SUCH_THREAD: u16 = 1094;
/// The server is shutting down, or has killed the connection.
const ENDS_THE_CONNECTION: [u16; 2] = [1053, 1927];
/// A value that would be cut, is missing or is of the wrong type, and a broken CHECK. Their SQLSTATE
/// doesn't say that they last.
const BAD_DATA: [u16; 4] = [1265, 1364, 1366, 3819];
const READ_ONLY: [u16; 2] = [1290, 1836];

pub(crate) struct Mysql {
    connection: Conn,
    is_stale: bool,
    needs_reset: bool,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(said) if ENDS_THE_CONNECTION.contains(&said.code) => Self::Broken(said.message),
            Error::Server(said) if BAD_DATA.contains(&said.code) => Self::Invalid(said.message),
            Error::Server(said) => Self::of_sql(&said.state, said.message),
            Error::Driver(misuse @ mysql_async::DriverError::StmtParamsMismatch { .. }) => {
                Self::Invalid(misuse.to_string())
            }
            other => Self::broken(other),
        }
    }
}

impl Mysql {
    pub(crate) async fn connect(endpoint: Endpoint) -> Result<Self> {
        let mut place = endpoint.place([3306; 2])?;
        let _ = place.url.set_scheme("mysql");
        let given = Opts::from_url(place.url.as_str()).map_err(|error| Fault::Refused(error.to_string()))?;
        let mut ssl = given.ssl_opts().cloned();
        if ssl.is_none() && endpoint.tls.is_on.unwrap_or(!is_this_machine(&place.host)) {
            ssl = Some(
                blocking(move || {
                    let roots = tls::authorities(&endpoint.tls)?
                        .into_iter()
                        .map(|each| each.to_vec().into())
                        .collect();
                    let identity = endpoint
                        .tls
                        .identity
                        .map(|(chain, key)| ClientIdentity::new(chain.into(), key.into()));
                    Ok(SslOpts::default()
                        .with_disable_built_in_roots(true)
                        .with_root_certs(roots)
                        .with_client_identity(identity))
                })
                .await?,
            );
        }
        let options = OptsBuilder::from_opts(given)
            .ip_or_hostname(place.host)
            .pass(place.password)
            .ssl_opts(ssl)
            .prefer_socket(false)
            .tcp_keepalive(Some(Duration::from_secs(10)))
            // Or a TIMESTAMP would be in a zone that its value doesn't name. MySQL's reset forgets the character set.
            .setup(vec!["SET NAMES utf8mb4, time_zone = '+00:00'"]);
        Ok(Self { connection: Conn::new(options).await?, is_stale: false, needs_reset: false })
    }

    fn check_clean(&self) -> Result<()> {
        if self.needs_reset { Err(Fault::Broken("the session could not be reset".into())) } else { Ok(()) }
    }

    async fn query(&mut self, statement: &str, params: &[Param], most_bytes: usize) -> Result<Rows, Error> {
        let params = if params.is_empty() {
            Params::Empty
        } else {
            Params::Positional(params.iter().map(bound).collect())
        };
        let (mut found, mut rows) = (self.connection.exec_iter(statement, params).await?, Rows::default());
        let (columns, changed) = (found.columns().unwrap_or_default(), found.affected_rows());
        rows.name_columns(columns.iter().map(|column| (column.name_str().into(), is_binary(column))));
        while let Some(row) = found.next().await? {
            rows.count += 1;
            if !rows.is_cut {
                rows.keep(row.unwrap().into_iter().zip(&*columns).map(cell).collect(), most_bytes);
            }
        }
        // A procedure may give more results, or fail after its first.
        found.drop_result().await?;
        if columns.is_empty() {
            rows.count = changed;
        }
        Ok(rows)
    }
}

/// A reset costs three round trips, and every prepared statement.
fn may_change_session(statement: &str) -> bool {
    let text = statement.trim_start().to_ascii_lowercase();
    let is_plain =
        ["select", "insert", "update", "delete", "replace", "with"].iter().any(|verb| text.starts_with(verb));
    !is_plain || text.contains('@') || text.contains("get_lock")
}

fn bound(param: &Param) -> Value {
    match param {
        Param::Null => Value::NULL,
        Param::Boolean(value) => Value::Int((*value).into()),
        // A float would lose a decimal's digits.
        Param::Number(text) => {
            text.parse().map(Value::Int).or(text.parse().map(Value::UInt)).unwrap_or_else(|_| text.into())
        }
        Param::Text(text) => text.into(),
        Param::Bytes(bytes) => Value::Bytes(bytes.clone()),
        Param::Time(time) => {
            let utc = TimeZone::UTC.to_datetime(time.timestamp());
            let [month, day, hour, minute, second] =
                [utc.month(), utc.day(), utc.hour(), utc.minute(), utc.second()].map(i8::unsigned_abs);
            Value::Date(
                utc.year().unsigned_abs(),
                month,
                day,
                hour,
                minute,
                second,
                utc.subsec_nanosecond().unsigned_abs() / 1000,
            )
        }
    }
}

/// Numbers and times have the binary character set too.
fn is_binary(column: &Column) -> bool {
    let kind = column.column_type();
    column.character_set() == BINARY_CHARSET && (kind.is_character_type() || kind.is_geometry_type())
}

fn cell((value, column): (Value, &Column)) -> String {
    use ColumnType::{
        MYSQL_TYPE_BIT, MYSQL_TYPE_DATE, MYSQL_TYPE_DECIMAL, MYSQL_TYPE_JSON, MYSQL_TYPE_NEWDECIMAL,
        MYSQL_TYPE_TIMESTAMP,
    };
    let fraction = |micros| if micros == 0 { String::new() } else { format!(".{micros:06}") };
    match (value, column.column_type()) {
        (Value::NULL, _) => "null".into(),
        (Value::Int(number), _) => number.to_string(),
        (Value::UInt(number), _) => number.to_string(),
        (Value::Float(number), _) => format!("{number:?}"),
        (Value::Double(number), _) => format!("{number:?}"),
        (Value::Date(year, month, day, ..), MYSQL_TYPE_DATE) => format!("\"{year:04}-{month:02}-{day:02}\""),
        (Value::Date(year, month, day, hour, minute, second, micros), kind) => format!(
            "\"{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{}{}\"",
            fraction(micros),
            if kind == MYSQL_TYPE_TIMESTAMP { "+00:00" } else { "" }
        ),
        (Value::Time(is_negative, days, hours, minute, second, micros), _) => format!(
            "\"{}{:02}:{minute:02}:{second:02}{}\"",
            if is_negative { "-" } else { "" },
            days * 24 + u32::from(hours),
            fraction(micros)
        ),
        (Value::Bytes(bits), MYSQL_TYPE_BIT) => {
            bits.iter().fold(0, |all, byte| all << 8 | u64::from(*byte)).to_string()
        }
        (Value::Bytes(digits), MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL) => {
            // ZEROFILL pads it, which JSON doesn't allow.
            let digits = String::from_utf8_lossy(&digits);
            let bare = digits.trim_start_matches('0');
            if bare.is_empty() || bare.starts_with('.') { format!("0{bare}") } else { bare.into() }
        }
        (Value::Bytes(text), MYSQL_TYPE_JSON) => String::from_utf8_lossy(&text).into(),
        (Value::Bytes(bytes), _) if column.character_set() == BINARY_CHARSET => rows::bytes(&bytes),
        (Value::Bytes(text), _) => rows::text(&String::from_utf8_lossy(&text)),
    }
}

#[async_trait]
impl Link for Mysql {
    async fn check(&mut self) -> Result<()> {
        self.check_clean()?;
        Ok(self.connection.ping().await?)
    }

    async fn close(self: Box<Self>) {
        let _ = self.connection.disconnect().await;
    }

    fn database(&mut self) -> Result<&mut dyn Database> {
        Ok(self)
    }
}

#[async_trait]
impl Database for Mysql {
    async fn begin(&mut self, is_read_only: bool) -> Result<()> {
        self.check_clean()?;
        Ok(self
            .connection
            .query_drop(if is_read_only { "START TRANSACTION READ ONLY" } else { "BEGIN" })
            .await?)
    }

    async fn run(&mut self, statement: &str, params: &[Param], most_bytes: usize) -> Result<Rows> {
        self.needs_reset |= may_change_session(statement);
        let result = self.query(statement, params, most_bytes).await;
        self.is_stale |= matches!(&result, Err(Error::Server(said)) if READ_ONLY.contains(&said.code));
        Ok(result?)
    }

    async fn run_each(&mut self, statement: &str, values: &[Param]) -> Result<()> {
        let params: Vec<_> = values.iter().map(|value| (bound(value),)).collect();
        Ok(self.connection.exec_batch(statement, params).await?)
    }

    async fn end(&mut self, commits: bool) -> Result<()> {
        if self.is_stale {
            return Err(Fault::Broken("the server has become read-only".into()));
        }
        self.connection.query_drop(if commits { "COMMIT" } else { "ROLLBACK" }).await?;
        if self.needs_reset {
            // The commit stands whatever comes of this. The next user finds the connection broken.
            self.needs_reset = !self.connection.reset().await.unwrap_or(false);
        }
        Ok(())
    }

    async fn most_sessions(&mut self) -> Result<Option<u64>> {
        let sql = "SELECT CAST(IF(@@max_user_connections > 0, @@max_user_connections, @@max_connections) AS UNSIGNED)";
        Ok(self.query(sql, &[], 1000).await?.number())
    }

    /// The protocol has no cancel, so this takes a second connection for a moment.
    async fn abort(&mut self) -> Result<()> {
        let (mut other, id) = (Conn::new(self.connection.opts().clone()).await?, self.connection.id());
        loop {
            match other.query_drop(format!("KILL CONNECTION {id}")).await {
                Err(Error::Server(said)) if said.code == NO_SUCH_THREAD => break,
                killed => killed?,
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let _ = other.disconnect().await;
        Ok(())
    }
}
