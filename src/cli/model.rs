//! `a2a-router model`.

use std::{
    io::IsTerminal,
    time::{Duration, Instant},
};

use anyhow::Context;
use clap::Subcommand;

use crate::{
    embedding,
    node::{DataSettings, ModelSettings},
};

#[derive(Subcommand)]
pub enum Model {
    /// Fetches the Decision Agent's model ahead of time, checks it, and prints its folder
    Pull {
        #[command(flatten)]
        model: ModelSettings,
        #[command(flatten)]
        data: DataSettings,
    },
}

impl Model {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self::Pull { model, data } = self;
        let source = model.source(&data)?.context("A2A_DECISION_MODEL is `none`, so there is nothing to fetch")?;
        let (start, end, pause) =
            if std::io::stderr().is_terminal() { ("\r\x1b[K", "", 100) } else { ("", "\n", 3000) };
        let mut told = Instant::now();
        let folder = source.fetch(|progress| {
            if told.elapsed() > Duration::from_millis(pause) {
                eprint!("{start}{progress}{end}");
                told = Instant::now();
            }
        });
        let folder = folder.await;
        eprint!("{start}");
        let folder = folder?;
        embedding::Model::load(folder)?;
        println!("{}", folder.display());
        Ok(())
    }
}
