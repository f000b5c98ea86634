//! One node: wiring, start-up and drain.

mod access_settings;
mod maintenance;
mod membership;
mod parsers;
mod settings;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use futures_util::future::OptionFuture;
use membership::Membership;
pub use parsers::{address, rate, span};
pub use settings::{DataSettings, ModelSettings, Settings, StoreSettings};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    access::Access,
    api::{self, Api, ApiSettings, Readiness, Tls},
    background,
    bridge::{MailSettings, Mailboxes, Messaging},
    budget::Budget,
    cluster::{Cluster, MemoryCluster, RedisCluster},
    decision::{Decision, Election},
    directory::Directory,
    files::{self, Bucket, FileSettings, Files},
    mesh::Mesh,
    model::NodeId,
    monitor::Monitor,
    outbound::{Allowed, Outbound},
    registry::Registry,
    relay::RelayHost,
    services::Services,
    store::{Heartbeat, Store},
    tasks::{self, TaskSettings, Tasks},
};

/// Files for Redis, the store and plain HTTP requests, which sockets must not use up.
const SPARE_FILES: u64 = 200;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    /// Embedded, on loopback, with the built-in admin.
    Dev,
    Serve,
}

pub struct Node {
    pub api: Arc<Api>,
    pub address: SocketAddr,
    relays: Arc<RelayHost>,
    settings: Settings,
    cluster: Arc<dyn Cluster>,
    membership: Membership,
}

impl Node {
    /// Checks the settings, reaches the services and listens. The node refuses clients until it is [`Self::run`].
    pub async fn open(mut settings: Settings, mode: Mode) -> anyhow::Result<Self> {
        if mode == Mode::Dev {
            (settings.redis_url, settings.store.mongodb_uri, settings.files_url) = (None, None, None);
            if !settings.listen.ip().is_loopback() {
                bail!("`dev` has a well-known admin token, so A2A_LISTEN must be a loopback address; use `serve`");
            }
        }
        let (me, model) = (NodeId::generate(), settings.model.source(&settings.store.data)?);
        let cluster: Arc<dyn Cluster> = match settings.redis_url() {
            Some(_) if settings.store.mongodb_uri().is_none() => {
                bail!("REDIS_URL needs MONGODB_URI, since nodes must share a store")
            }
            Some(url) => Arc::new(RedisCluster::new(url, &settings.redis_prefix, me).context("REDIS_URL is wrong")?),
            None => Arc::new(MemoryCluster::new(me)),
        };
        let tls = OptionFuture::from(settings.access_options.tls().map(Tls::open)).await.transpose()?;
        let listener = api::bind(settings.listen).with_context(|| format!("cannot listen on {}", settings.listen))?;
        let (address, store) = (listener.local_addr()?, settings.store.open().await?);
        let host = gethostname::gethostname().display().to_string();
        let name = settings.name(address.port());
        let api_settings = api_settings(&settings, mode, address)?;
        let services = wire(&settings, &api_settings, mode, me, &name, &cluster, &store).await?;
        let name = format!("{name} ({address} on {host})");
        let beat = Heartbeat { node: me, name: name.clone(), joined: false, hears: false };
        tasks::upgrade(&store, &services.access.vault, beat).await?;
        services.access.open().await?;
        services.directory.open().await?;
        services.registry.open().await?;
        services.mesh.start().await?;
        model.into_iter().for_each(|source| services.decision.use_model(source));
        let relays = RelayHost::new(services.clone());
        let api = Api::new(api_settings, services);
        background::spawn("listener", api::serve(api.routes(), listener, tls));
        if let Some(address) = settings.telemetry.metrics_listen {
            let listener = api::bind(address).with_context(|| format!("cannot serve metrics on {address}"))?;
            background::spawn(
                "metrics listener",
                api::serve(api::metrics::routes(api.clone(), store.clone()), listener, None),
            );
        }
        Ok(Self { api: api.clone(), address, relays, settings, cluster, membership: Membership { api, store, name } })
    }

    /// Where a client in this process can reach the node. Under TLS it gets a plain port on loopback, for which the
    /// certificate is not made.
    pub fn open_own_url(&self) -> anyhow::Result<String> {
        let mut address = reachable(self.address);
        if self.settings.access_options.tls().is_some() {
            let plain = api::bind((Ipv4Addr::LOCALHOST, 0).into())?;
            address = plain.local_addr()?;
            background::spawn("loopback listener", api::serve(self.api.routes(), plain, None));
        }
        Ok(format!("http://{address}"))
    }

    /// Joins the cluster, calls `ready`, serves until `stop`, and drains.
    pub async fn run(&self, stop: &CancellationToken, ready: impl FnOnce()) {
        let (services, settings) = (&self.api.services, &self.settings);
        if stop.run_until_cancelled(self.membership.join()).await.is_some() {
            let election = &services.decision.election;
            election.claim().await;
            let standing = background::spawn("election", election.clone().run(stop.clone()));
            maintenance::start(&self.api, &self.membership.store, settings);
            *self.api.readiness.lock() = Readiness::Ready;
            self.relays.run();
            ready();
            let serve = async {
                stop.cancelled().await;
                tracing::info!("draining");
                *self.api.readiness.lock() = Readiness::Refusing("the node is shutting down".to_owned());
                self.api.calls.close();
                // The calls go first, since they may be waiting for agents on this node.
                _ = tokio::join!(standing, timeout(settings.drain_period, self.api.calls.wait()));
                self.relays.stop();
                self.api.sockets.drain(settings.drain_period).await;
            };
            tokio::select! {
                () = self.membership.keep() => {}
                () = serve => {}
            }
        }
        _ = timeout(SHUTDOWN_TIMEOUT, services.tasks.close()).await;
        let farewell = async {
            tokio::join!(
                services.mesh.leave(),
                self.membership.beat(false),
                self.cluster.clear_presence(),
                services.access.close()
            )
        };
        _ = timeout(SHUTDOWN_TIMEOUT, farewell).await;
    }
}

/// Where this machine reaches what listens at `address`.
pub fn reachable(address: SocketAddr) -> SocketAddr {
    let host = match address.ip() {
        IpAddr::V4(any) if any.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(any) if any.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
        host => host,
    };
    SocketAddr::new(host, address.port())
}

async fn wire(
    settings: &Settings,
    api: &ApiSettings,
    mode: Mode,
    me: NodeId,
    name: &str,
    cluster: &Arc<dyn Cluster>,
    store: &Arc<dyn Store>,
) -> anyhow::Result<Services> {
    let mesh = Mesh::new(me, cluster.clone(), settings.bus_timeout);
    let key_folder = settings.store.mongodb_uri().is_none().then(|| settings.store.data.folder()).transpose()?;
    let access =
        Access::new(settings.access_options.resolve(mode == Mode::Dev, key_folder)?, name, mesh.clone(), store.clone());
    let directory = Directory::new(name, mesh.clone(), cluster.clone(), store.clone(), access.clone());
    let budget = Budget::new((settings.memory_budget_mib as usize) << 20);
    let bucket = match &settings.files_url {
        Some(url) => Some(Bucket::open(url).await.context("cannot use the bucket in A2A_FILES_URL")?),
        None => None,
    };
    let file_settings =
        FileSettings { url: api.url(files::PATH), life: settings.file_life, timeout: settings.file_timeout };
    let files = Files::new(file_settings, store.clone(), bucket, access.clone(), budget.clone());
    let mail = MailSettings {
        limit: settings.mailbox_limit,
        retention: settings.retention,
        redeliver_after: settings.redeliver_after,
    };
    let mailboxes = Mailboxes::open(mail, mesh.clone(), store.clone(), directory.clone(), access.clone()).await?;
    let task_settings =
        TaskSettings { grace: settings.task_grace, retention: settings.retention, limit: settings.mailbox_limit };
    let usual = if mode == Mode::Dev { Allowed::loopback() } else { Allowed::default() };
    let outbound = Outbound::new(settings.outbound_allow.clone().unwrap_or(usual));
    let tasks = Tasks::new(
        task_settings,
        mesh.clone(),
        store.clone(),
        directory.clone(),
        access.clone(),
        budget.clone(),
        files.clone(),
        outbound.clone(),
    );
    let registry = Registry::new(mesh.clone(), store.clone(), directory.clone(), access.clone(), outbound);
    let election = Election::new(me, cluster.clone());
    let decision = Decision::new(
        election.clone(),
        mesh.clone(),
        store.clone(),
        directory.clone(),
        registry.clone(),
        access.clone(),
    );
    let monitor = Monitor::new(mesh.clone(), directory.clone(), access.clone(), election, &tasks);
    let messaging = Messaging::new(
        mesh.clone(),
        directory.clone(),
        access.clone(),
        monitor.clone(),
        decision.clone(),
        mailboxes,
        files.clone(),
    );
    Ok(Services { access, mesh, directory, budget, files, messaging, tasks, decision, registry, monitor })
}

fn api_settings(settings: &Settings, mode: Mode, address: SocketAddr) -> anyhow::Result<ApiSettings> {
    let host =
        if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() };
    let scheme = if settings.access_options.tls().is_some() { "https" } else { "http" };
    let files = rlimit::increase_nofile_limit(u64::MAX).context("cannot read the limit on open files")?;
    Ok(ApiSettings {
        public_url: settings.public_url.clone().map_or_else(|| format!("{scheme}://{host}").parse(), Ok)?,
        origins: settings.allowed_origins.clone().unwrap_or_default(),
        has_demo_token: mode == Mode::Dev,
        trace_url: settings.trace_url.clone(),
        default_agent: settings.default_agent.clone(),
        token_header: settings.auth_token_header.clone(),
        max_sockets: settings.max_sockets.min(files.saturating_sub(SPARE_FILES).max(files / 2) as usize),
        max_screens: settings.max_screens,
        mailbox_limit: settings.mailbox_limit,
        ping_interval: settings.ping_interval,
        read_timeout: settings.read_timeout,
    })
}
