//! The state on a Valkey or Redis server. A table is a hash that never expires.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, InfoDict, RedisError, cmd};
use tokio::sync::Mutex;

use crate::counters::{TAKE, Ticket};
use crate::error::Problem;
use crate::page::Page;
use crate::primary::Primary;
use crate::risk::Risk;
use crate::write::Write;

const TIMEOUT: Duration = Duration::from_secs(3);

/// Its arguments come in threes: a name, 1 or 0 for whether it has a value, and the value.
const WRITE: &str = "for at = 1, #ARGV, 3 do
  if ARGV[at + 1] == '1' then redis.call('HSET', KEYS[1], ARGV[at], ARGV[at + 2])
  else redis.call('HDEL', KEYS[1], ARGV[at]) end
end return 1";
/// Comes before [`WRITE`], and takes its last two arguments for the value that is expected.
const ONLY_IF: &str = "local value = table.remove(ARGV)
if redis.call('HGET', KEYS[1], ARGV[1]) ~= (table.remove(ARGV) == '1' and value) then return 0 end ";

pub(crate) struct Valkey {
    primary: Primary,
    connection: Mutex<Connection>,
}

#[derive(Default)]
struct Connection {
    open: Option<MultiplexedConnection>,
    /// How and when the last attempt to connect has failed.
    failure: Option<(RedisError, Instant)>,
}

impl Valkey {
    pub(crate) fn new(primary: Primary) -> Self {
        Self {
            primary,
            connection: Mutex::default(),
        }
    }

    pub(crate) fn place(&self) -> String {
        self.primary.place()
    }

    fn hash_of(&self, table: &str) -> String {
        format!("{}:state:{table}", self.primary.key_prefix())
    }

    fn problem_with(&self, table: &str, error: &RedisError) -> Problem {
        match error.code() {
            Some("WRONGTYPE") => Problem::Damaged(format!("{} is not a hash", self.hash_of(table))),
            _ => Problem::unusable(error),
        }
    }

    pub(crate) async fn list(&self, table: &str) -> Result<BTreeMap<String, Vec<u8>>, Problem> {
        let listed = self.run(cmd("HGETALL").arg(self.hash_of(table))).await;
        listed.map_err(|error| match error.kind() {
            // Its text would repeat the stored values.
            redis::ErrorKind::Parse => {
                Problem::Damaged(format!("{} cannot be read", self.hash_of(table)))
            }
            _ => self.problem_with(table, &error),
        })
    }

    pub(crate) async fn page(&self, table: &str, cursor: Option<String>) -> Result<Page, Problem> {
        let mut command = cmd("HSCAN");
        command
            .arg(self.hash_of(table))
            .arg(cursor.as_deref().unwrap_or("0"));
        command.arg("COUNT").arg(Page::SIZE);
        let (cursor, entries): (String, _) = self.run_on(table, "HSCAN", &command).await?;
        let next = (cursor != "0").then_some(cursor);
        Ok(Page { entries, next })
    }

    pub(crate) async fn insert(
        &self,
        table: &str,
        name: &str,
        value: &[u8],
    ) -> Result<bool, Problem> {
        let mut command = cmd("HSETNX");
        command.arg(self.hash_of(table)).arg(name).arg(value);
        self.run_on(table, "HSETNX", &command).await
    }

    pub(crate) async fn get(&self, table: &str, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        let mut command = cmd("HGET");
        command.arg(self.hash_of(table)).arg(name);
        self.run_on(table, "HGET", &command).await
    }

    pub(crate) async fn write(&self, table: &str, writes: Vec<Write>) -> Result<(), Problem> {
        self.run_on(table, "EVAL", &self.script(WRITE, table, &writes))
            .await
    }

    pub(crate) async fn swap(
        &self,
        table: &str,
        expected: Option<&[u8]>,
        write: Write,
    ) -> Result<bool, Problem> {
        let mut command = self.script(&[ONLY_IF, WRITE].concat(), table, &[write]);
        add_value(&mut command, expected);
        self.run_on(table, "EVAL", &command).await
    }

    pub(crate) async fn take(
        &self,
        table: &str,
        tickets: Vec<Ticket>,
    ) -> Result<Vec<Option<usize>>, Problem> {
        let mut command = self.script(TAKE, table, &[]);
        for ticket in tickets {
            command.arg(ticket.len());
            for counter in ticket {
                command
                    .arg(counter.name)
                    .arg(counter.until)
                    .arg(counter.limit);
            }
        }
        let numbers: Vec<usize> = self.run_on(table, "EVAL", &command).await?;
        Ok(numbers
            .into_iter()
            .map(|number| number.checked_sub(1))
            .collect())
    }

    fn script(&self, script: &str, table: &str, writes: &[Write]) -> Cmd {
        let mut command = cmd("EVAL");
        command.arg(script).arg(1).arg(self.hash_of(table));
        for (name, value) in writes {
            add_value(command.arg(name), value.as_deref());
        }
        command
    }

    async fn run_on<T: FromRedisValue>(
        &self,
        table: &str,
        name: &str,
        command: &Cmd,
    ) -> Result<T, Problem> {
        self.run(command).await.map_err(|error| match error.code() {
            // A server that does not know the command repeats its arguments.
            Some("ERR") => Problem::unusable(format_args!("it refused {name}")),
            _ => self.problem_with(table, &error),
        })
    }

    /// Asks `INFO` where it can, since hosted servers often forbid `CONFIG`.
    pub(crate) async fn examine(&self) -> Result<Vec<Risk>, Problem> {
        self.run::<()>(&cmd("PING"))
            .await
            .map_err(Problem::unusable)?;
        let info: Option<InfoDict> = self.run(&cmd("INFO")).await.ok();
        let info = info.unwrap_or_else(|| InfoDict::new(""));
        let risks = [risk_of_eviction(&info), self.risk_of_restart(&info).await];
        Ok(risks.into_iter().flatten().collect())
    }

    async fn risk_of_restart(&self, info: &InfoDict) -> Option<Risk> {
        match info.get::<u8>("aof_enabled") {
            Some(0) => {}
            Some(_) => return None,
            None => return Some(Risk::PersistenceUnknown),
        }
        let settings = self.run(cmd("CONFIG").arg("GET").arg("save")).await;
        let settings: BTreeMap<String, String> = settings.unwrap_or_default();
        Some(match settings.get("save").map(String::as_str) {
            Some("") => Risk::NoPersistence,
            Some(_) => Risk::OnlySnapshots,
            None => Risk::PersistenceUnknown,
        })
    }

    async fn run<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, RedisError> {
        let reply = command.query_async(&mut self.connect().await?).await;
        // After a timeout the path may be dead, and after a failover the server may be a replica.
        if reply.is_err() {
            self.connection.lock().await.open = None;
        }
        reply
    }

    /// Those who wait for an attempt share its failure, or the last of them would wait for every other's timeout.
    async fn connect(&self) -> Result<MultiplexedConnection, RedisError> {
        let asked_at = Instant::now();
        let mut connection = self.connection.lock().await;
        match (&connection.open, &connection.failure) {
            (Some(open), _) => return Ok(open.clone()),
            (None, Some((error, failed_at))) if asked_at < *failed_at => return Err(error.clone()),
            _ => {}
        }
        let opened = self.open().await;
        *connection = Connection {
            open: opened.clone().ok(),
            failure: opened.clone().err().map(|error| (error, Instant::now())),
        };
        opened
    }

    async fn open(&self) -> Result<MultiplexedConnection, RedisError> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        (self.primary.find().await?)
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }
}

fn add_value(command: &mut Cmd, value: Option<&[u8]>) {
    command
        .arg(u8::from(value.is_some()))
        .arg(value.unwrap_or_default());
}

/// The `volatile-` policies evict only keys that have an expiry, and no policy applies without a `maxmemory`.
fn risk_of_eviction(info: &InfoDict) -> Option<Risk> {
    let Some(policy) = info.get::<String>("maxmemory_policy") else {
        return Some(Risk::EvictionUnknown);
    };
    let is_bounded = info.get::<u64>("maxmemory") != Some(0);
    (is_bounded && policy.starts_with("allkeys-")).then_some(Risk::Eviction { policy })
}
