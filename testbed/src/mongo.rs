//! A MongoDB whose data outlives a restart.

use anyhow::Result;
use mongodb::{
    Client, Database,
    bson::{Document, doc},
};

use crate::{Launch, Process, TOKEN, free_port, process::is_a_process};

pub struct Mongo {
    process: Process,
    pub port: u16,
}

is_a_process!(Mongo);

impl Mongo {
    /// `args` are further arguments, with spaces between them.
    pub async fn start(core: Option<usize>, args: &str) -> Result<Self> {
        Self::launch(Launch::new("mongod").core(core), args).await
    }

    /// `launch` names the `mongod` to run.
    pub async fn launch(launch: Launch, args: &str) -> Result<Self> {
        let port = free_port();
        let usual =
            format!("--dbpath . --port {port} --bind_ip 127.0.0.1 --nounixsocket --quiet --wiredTigerCacheSizeGB 1");
        let mut mongo = Self { process: launch.args(&usual).args(args).spawn()?, port };
        mongo.ready().await.map(|()| mongo)
    }

    pub async fn ready(&mut self) -> Result<()> {
        self.process.until_listening(self.port).await?;
        self.database("admin").await?.run_command(doc! {"ping": 1}).await?;
        Ok(())
    }

    pub fn uri(&self) -> String {
        format!("mongodb://127.0.0.1:{}/?directConnection=true", self.port)
    }

    pub async fn database(&self, name: &str) -> Result<Database> {
        Ok(Client::with_uri_str(self.uri()).await?.database(name))
    }

    /// The protocol's example user, who is not an admin.
    pub fn example_user() -> Document {
        doc! {"userId": "user-001", "email": "demo@local", "name": "Usuario demo", "token": TOKEN, "active": true}
    }
}
