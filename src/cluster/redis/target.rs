//! What `REDIS_URL` names: one server, a primary behind Sentinel, or a Redis Cluster. And connections to each.

use std::time::Duration;

use anyhow::{Context, bail};
use percent_encoding::percent_decode_str;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, Pipeline, ProtocolVersion,
    PushInfo, RedisFuture, RedisResult, Value,
    aio::{ConnectionLike, MultiplexedConnection},
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    io::tcp::TcpSettings,
};

use super::publisher::Publisher;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const SENTINEL_TIMEOUT: Duration = Duration::from_millis(500);

pub enum Target {
    Server(ConnectionInfo),
    /// `primary` has the settings with which to connect to whichever address the sentinels give.
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        name: String,
        primary: ConnectionInfo,
    },
    Cluster(Vec<ConnectionInfo>),
}

#[derive(Clone)]
pub enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Target {
    /// Its errors never quote the URL, which may hold a password.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let (scheme, rest) = url.split_once("://").context("it must start with redis:// or rediss://")?;
        let Some((scheme, topology)) = scheme.split_once('+').filter(|(_, topology)| *topology != "unix") else {
            return Ok(Self::Server(server(url)?));
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let each = |login: &str| -> anyhow::Result<Vec<_>> {
            hosts.split(',').map(|host| server(&format!("{scheme}://{login}{host}"))).collect()
        };
        match topology {
            "cluster" => Ok(Self::Cluster(each(login)?)),
            "sentinel" => {
                let (name, database) = path.split_once('/').unwrap_or((path, "0"));
                if name.is_empty() {
                    bail!("it must name the primary, as in redis+sentinel://host:26379/mymaster");
                }
                let option = |key: &str| query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
                let username = option("sentinel_username").unwrap_or_default();
                let sentinel_login = option("sentinel_password").map(|password| format!("{username}:{password}@"));
                Ok(Self::Sentinel {
                    sentinels: each(&sentinel_login.unwrap_or_default())?,
                    name: percent_decode_str(name).decode_utf8_lossy().into_owned(),
                    primary: server(&format!("{scheme}://{login}primary/{database}"))?,
                })
            }
            _ => bail!("after `+` it must say `sentinel` or `cluster`"),
        }
    }

    /// The hosts alone, for messages.
    pub fn hosts(&self) -> String {
        let servers = match self {
            Self::Server(server) => std::slice::from_ref(server),
            Self::Sentinel { sentinels: servers, .. } | Self::Cluster(servers) => servers,
        };
        servers.iter().map(|server| server.addr().to_string()).collect::<Vec<_>>().join(",")
    }

    /// Where the sentinels say that the primary is now. `None` without Sentinel.
    pub async fn locate(&self) -> RedisResult<Option<(String, u16)>> {
        let Self::Sentinel { sentinels, name, .. } = self else { return Ok(None) };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(SENTINEL_TIMEOUT))
            .set_response_timeout(Some(SENTINEL_TIMEOUT));
        let mut located = Ok(None);
        for sentinel in sentinels {
            let ask = async {
                let client = Client::open(sentinel.clone())?;
                let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
                let query = redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).clone();
                let address: Option<_> = query.query_async(&mut connection).await?;
                Ok(address.ok_or((redis::ErrorKind::Client, "Sentinel knows no primary of that name"))?)
            };
            located = ask.await.map(Some);
            if located.is_ok() {
                break;
            }
        }
        located
    }

    /// The connection has no time-out of its own, and sends what Redis pushes to `pushes`.
    pub async fn connect(
        &self,
        located: &Option<(String, u16)>,
        pushes: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> RedisResult<Connection> {
        let pushes = move |push| {
            pushes(push);
            Ok::<(), ()>(())
        };
        let server = match self {
            Self::Server(server) | Self::Sentinel { primary: server, .. } => at(server, located),
            Self::Cluster(seeds) => {
                let client = ClusterClient::builder(seeds.clone())
                    .use_protocol(ProtocolVersion::RESP3)
                    .tcp_settings(TcpSettings::default().set_nodelay(true))
                    .connection_timeout(CONNECT_TIMEOUT)
                    .response_timeout(CONNECT_TIMEOUT)
                    .retries(2)
                    .min_retry_wait(10)
                    .max_retry_wait(100)
                    .push_sender(pushes);
                return client.build()?.get_async_connection().await.map(Connection::Cluster);
            }
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(None)
            .set_push_sender(pushes);
        Client::open(server)?.get_multiplexed_async_connection_with_config(&config).await.map(Connection::Server)
    }

    pub async fn connect_publisher(&self, located: &Option<(String, u16)>) -> RedisResult<Option<Publisher>> {
        let (Self::Server(server) | Self::Sentinel { primary: server, .. }) = self else { return Ok(None) };
        Ok(Publisher::connect(&at(server, located)).await?)
    }
}

/// The server's settings, with the address that the sentinels have given, if any.
fn at(server: &ConnectionInfo, located: &Option<(String, u16)>) -> ConnectionInfo {
    let mut address = server.addr().clone();
    if let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }, Some(located)) =
        (&mut address, located)
    {
        (*host, *port) = located.clone();
    }
    server.clone().set_addr(address)
}

fn server(url: &str) -> anyhow::Result<ConnectionInfo> {
    let server = url.into_connection_info().ok().context("it is not a URL like redis://user:password@host:6379/0")?;
    // RESP3 lets one connection both subscribe and publish.
    let settings = server.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    Ok(server.set_redis_settings(settings).set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Server(connection) => connection.req_packed_command(command),
            Self::Cluster(connection) => connection.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        all: &'a Pipeline,
        skip: usize,
        take: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Server(connection) => connection.req_packed_commands(all, skip, take),
            Self::Cluster(connection) => connection.req_packed_commands(all, skip, take),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Server(connection) => connection.get_db(),
            Self::Cluster(connection) => connection.get_db(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentinel_url_keeps_the_two_passwords_apart() {
        let target = Target::parse("redis+sentinel://:p%40ss@a:1,b:2/main/3?sentinel_password=other").unwrap();
        assert_eq!(target.hosts(), "a:1,b:2");
        let Target::Sentinel { sentinels, name, primary } = target else { panic!("not Sentinel") };
        assert_eq!(
            (&*name, primary.redis_settings().password(), primary.redis_settings().db()),
            ("main", Some("p@ss"), 3)
        );
        assert_eq!(sentinels[1].redis_settings().password(), Some("other"));
    }
}
