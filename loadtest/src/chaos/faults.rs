//! A seeded schedule of faults.

use std::time::Duration;

use anyhow::Result;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use testbed::{Cluster, Process, Proxy};
use tokio::time::sleep;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    KillNode,
    PauseNode,
    DrainNode,
    KillRedis,
    PauseRedis,
    WipeRedis,
    KillMongo,
    PauseMongo,
    /// One node's clients lose their connections, with no word to either end.
    CutClients,
    /// The same between one node and Redis.
    CutRedis,
}

/// What stands between each node and its clients, and between it and Redis.
pub struct Network {
    clients: Vec<Proxy>,
    redis: Vec<Proxy>,
}

impl Network {
    /// Starts the nodes again, so that they reach Redis through it.
    pub async fn insert(cluster: &mut Cluster) -> Result<Self> {
        let mut network = Self { clients: Vec::new(), redis: Vec::new() };
        for node in &mut cluster.nodes {
            let redis = Proxy::start(cluster.redis.port).await?;
            node.launch.env.push(("REDIS_URL".to_owned(), format!("redis://127.0.0.1:{}", redis.port)));
            node.terminate();
            node.exit().await?;
            node.restart().and(node.ready().await)?;
            network.clients.push(Proxy::start(node.port).await?);
            network.redis.push(redis);
        }
        Ok(network)
    }

    pub fn urls(&self) -> Vec<String> {
        self.clients.iter().map(|proxy| format!("http://127.0.0.1:{}", proxy.port)).collect()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Fault {
    pub kind: Kind,
    pub node: usize,
    pub lasts: Duration,
    /// Often too short for the cluster to get over one fault before the next.
    pub calm: Duration,
}

/// Every kind comes up once before any comes again.
pub fn schedule(seed: u64, nodes: usize) -> impl Iterator<Item = Fault> {
    use Kind::*;
    let mut rng = StdRng::seed_from_u64(seed);
    std::iter::repeat_with(move || {
        let mut kinds = [
            KillNode, PauseNode, DrainNode, KillRedis, PauseRedis, WipeRedis, KillMongo, PauseMongo, CutClients,
            CutRedis,
        ];
        kinds.shuffle(&mut rng);
        kinds.map(|kind| {
            // Some pauses are too short for anyone to notice, and others long enough for everyone to give up.
            let longest = match kind {
                PauseNode | PauseMongo | CutRedis => 10.,
                PauseRedis | KillNode | KillRedis => 5.,
                KillMongo | CutClients => 2.,
                DrainNode | WipeRedis => 0.2,
            };
            let [lasts, calm] = [longest, 2.].map(|most| Duration::from_secs_f64(rng.random_range(0.1..most)));
            Fault { kind, node: rng.random_range(0..nodes), lasts, calm }
        })
    })
    .flatten()
}

impl Fault {
    /// Causes the fault, and ends it.
    pub async fn inject(self, cluster: &mut Cluster, network: &Network) -> Result<()> {
        let Cluster { nodes, redis, mongo } = cluster;
        let node = &mut nodes[self.node];
        match self.kind {
            Kind::PauseNode => self.pause(node).await,
            Kind::PauseRedis => self.pause(redis).await,
            Kind::PauseMongo => self.pause(mongo).await,
            Kind::CutClients => self.cut(&network.clients[self.node]).await,
            Kind::CutRedis => self.cut(&network.redis[self.node]).await,
            Kind::WipeRedis => redis.command::<()>("FLUSHALL").await?,
            Kind::KillRedis => self.kill(redis).await.and(redis.ready().await)?,
            Kind::KillMongo => self.kill(mongo).await.and(mongo.ready().await)?,
            Kind::KillNode | Kind::DrainNode => {
                if self.kind == Kind::DrainNode {
                    node.terminate();
                    node.exit().await?;
                }
                self.kill(node).await.and(node.ready().await)?;
            }
        }
        sleep(self.calm).await;
        Ok(())
    }

    async fn pause(self, process: &mut Process) {
        process.pause();
        sleep(self.lasts).await;
        process.resume();
    }

    async fn cut(self, proxy: &Proxy) {
        proxy.cut();
        sleep(self.lasts).await;
        proxy.mend();
    }

    async fn kill(self, process: &mut Process) -> Result<()> {
        process.kill();
        sleep(self.lasts).await;
        process.restart()
    }
}
