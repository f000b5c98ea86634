//! TLS on the listener. The certificate is read again whenever its files change.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use parking_lot::RwLock;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::queue::every;

const CHECK: Duration = Duration::from_secs(1);

/// The certificate chain and its key, in PEM.
type Pems = [String; 2];

#[derive(Clone)]
pub struct Tls(Arc<RwLock<TlsAcceptor>>);

async fn read([cert, key]: &[PathBuf; 2]) -> anyhow::Result<Pems> {
    let read = async |path: &PathBuf| {
        let bytes = tokio::fs::read(path).await.with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::Ok(crate::model::text::decode(&bytes, &path.display().to_string())?)
    };
    Ok([read(cert).await?, read(key).await?])
}

fn acceptor([cert, key]: &Pems) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(cert.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty());
    let chain = chain.context("A2A_TLS_CERT holds no certificate in PEM")?;
    let key =
        PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context("A2A_TLS_KEY holds no unencrypted key in PEM")?;
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?;
    let mut config =
        builder.with_no_client_auth().with_single_cert(chain, key).context("A2A_TLS_KEY does not fit A2A_TLS_CERT")?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

impl Tls {
    pub async fn open(paths: [PathBuf; 2]) -> anyhow::Result<Self> {
        let mut known = read(&paths).await?;
        let tls = Self(Arc::new(acceptor(&known)?.into()));
        let current = tls.0.clone();
        crate::background::spawn("certificate reload", async move {
            let mut ticker = every(CHECK);
            loop {
                ticker.tick().await;
                let Some(pems) = read(&paths).await.ok().filter(|pems| *pems != known) else { continue };
                match acceptor(&pems).map(|new| *current.write() = new) {
                    Ok(()) => tracing::info!("the listener has a new certificate"),
                    Err(error) => tracing::warn!("{error:#}; the earlier certificate stays"),
                }
                known = pems;
            }
        });
        Ok(tls)
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.read().clone()
    }
}
