//! Redis, MongoDB and some nodes, together.

use anyhow::Result;

use crate::{Launch, Mongo, Node, Process, Redis};

/// The example user's token.
pub const TOKEN: &str = "tok_demo_123";

/// The fields are in the order in which they stop.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub redis: Redis,
    pub mongo: Mongo,
}

impl Cluster {
    /// Starts a node on each of `ports`, named n1, n2 and so on. All processes get the core of `router`.
    pub async fn start(router: Launch, ports: impl IntoIterator<Item = u16>) -> Result<Self> {
        let (redis, mongo) = tokio::try_join!(Redis::start(router.core), Mongo::start(router.core, ""))?;
        mongo.database("a2a").await?.collection("usuarios").insert_one(Mongo::example_user()).await?;
        let router = router.args("serve").env("REDIS_URL", redis.url()).env("MONGODB_URI", mongo.uri());
        let mut nodes = Vec::new();
        for (port, number) in ports.into_iter().zip(1..) {
            nodes.push(Node::start(router.clone().env("A2A_NODE_NAME", format!("n{number}")), port).await?);
        }
        Ok(Self { nodes, redis, mongo })
    }

    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Node::url).collect()
    }

    /// The nodes, then Redis, then MongoDB.
    pub fn processes(&self) -> Vec<&Process> {
        self.nodes.iter().map(|node| &**node).chain([&*self.redis, &*self.mongo]).collect()
    }
}
