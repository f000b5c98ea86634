//! Counts a request's body against its user's share of the node's budget, from its first byte until it is answered.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use futures_util::{StreamExt, TryStreamExt, future::ready, stream};
use parking_lot::Mutex;

use super::{Admission, files::is_upload};
use crate::{
    api::Api,
    budget::{self, Charge, Pool, SMALL_BYTES},
    model::Result,
};

/// The text, and what is parsed from it.
const COPIES: usize = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const RECHECK: Duration = Duration::from_millis(100);

struct BodyCharge(Mutex<Charge>);

impl BodyCharge {
    /// Covers a body of `bytes`, if there is room.
    fn cover(&self, bytes: usize) -> Result<()> {
        let mut charge = self.0.lock();
        let (share, wanted) = (charge.share(), bytes.saturating_mul(COPIES));
        let wanted = wanted.min(share.most(Pool::Requests));
        let Some(growth) = wanted.checked_sub(charge.bytes()).filter(|growth| *growth > 0) else { return Ok(()) };
        let fits = if bytes <= SMALL_BYTES {
            share.has_spare_room(Pool::Requests)
        } else {
            share.has_room(Pool::Requests, growth)
        };
        fits.then(|| charge.resize(wanted)).ok_or_else(budget::exhausted)
    }

    /// A body of known length waits for its turn while it holds nothing.
    async fn wait_to_cover(self: Arc<Self>, bytes: usize) -> Result<()> {
        let (share, began) = (self.0.lock().share().clone(), tokio::time::Instant::now());
        loop {
            match self.cover(bytes) {
                Err(_) if began.elapsed() < LONGEST_WAIT => share.wait(RECHECK).await,
                outcome => return outcome,
            }
        }
    }
}

pub async fn charge_body(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    if request.body().is_end_stream() || is_upload(&request) {
        return next.run(request).await;
    }
    let login = Admission::of(request.extensions()).ok().flatten();
    let share = api.services.budget.share(login.as_ref().map(|login| &login.identity.user));
    let charge = Arc::new(BodyCharge(Mutex::new(share.charge(Pool::Requests, 0))));
    let charged = request.map(|body| {
        let (declared, charge, mut received) = (body.size_hint().lower() as usize, charge.clone(), 0);
        let turn = stream::once(charge.clone().wait_to_cover(declared)).try_filter_map(|()| ready(Ok(None)));
        let chunks = body.into_data_stream().map(move |chunk| {
            let chunk = chunk?;
            received += chunk.len();
            charge.cover(received).map(|()| chunk).map_err(axum::Error::new)
        });
        Body::from_stream(turn.map_err(axum::Error::new).chain(chunks))
    });
    next.run(charged).await
}
