//! A Redis that keeps nothing on disk, so a restart also wipes it.

use anyhow::Result;

use crate::{Launch, Process, free_port, process::is_a_process};

pub struct Redis {
    process: Process,
    pub port: u16,
}

is_a_process!(Redis);

impl Redis {
    pub async fn start(core: Option<usize>) -> Result<Self> {
        Self::launch(Launch::new("redis-server").core(core), "").await
    }

    /// `config` holds further lines for its configuration file.
    pub async fn launch(mut launch: Launch, config: &str) -> Result<Self> {
        let port = free_port();
        launch.args.insert(0, "redis.conf".to_owned());
        let process =
            launch.file("redis.conf", format!("port {port}\nbind 127.0.0.1\nsave \"\"\n{config}\n")).spawn()?;
        let mut redis = Self { process, port };
        redis.ready().await.map(|()| redis)
    }

    pub async fn ready(&mut self) -> Result<()> {
        self.process.until_listening(self.port).await
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command whose words have spaces between them.
    pub async fn command<T: redis::FromRedisValue>(&self, command: &str) -> Result<T> {
        let mut connection = redis::Client::open(self.url())?.get_multiplexed_async_connection().await?;
        Ok(redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query_async(&mut connection).await?)
    }
}
