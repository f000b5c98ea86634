//! A TCP proxy whose connections can be cut as a failing network cuts them: with no word to either end.

use anyhow::Result;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

pub struct Proxy {
    pub port: u16,
    /// Whether new connections are cut too.
    is_down: watch::Sender<bool>,
    _accepting: JoinSet<()>,
}

impl Proxy {
    /// It leads to the loopback port `server`.
    pub async fn start(server: u16) -> Result<Self> {
        let (listener, is_down) = (TcpListener::bind("127.0.0.1:0").await?, watch::Sender::new(false));
        let (port, cuts, mut accepting) = (listener.local_addr()?.port(), is_down.subscribe(), JoinSet::new());
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(carry(client, server, cuts.clone()));
            }
        });
        Ok(Self { port, is_down, _accepting: accepting })
    }

    /// The connections that are open now, and those that are opened until [`Self::mend`], never carry anything again.
    pub fn cut(&self) {
        self.is_down.send_replace(true);
    }

    pub fn mend(&self) {
        self.is_down.send_replace(false);
    }
}

async fn carry(mut client: TcpStream, server: u16, mut cuts: watch::Receiver<bool>) -> std::io::Result<()> {
    if *cuts.borrow_and_update() {
        return std::future::pending().await;
    }
    let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::select! {
        carried = tokio::io::copy_bidirectional(&mut client, &mut server) => return carried.map(drop),
        _ = cuts.changed() => {}
    }
    std::future::pending().await
}
