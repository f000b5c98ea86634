//! `auth` and `channel.connect`.

use serde_json::json;

use super::Call;
use crate::{
    api::ws::session::{Session, Ticket},
    model::{Code, Error, Result, command::Auth},
};

pub async fn sign_in(session: &Session, ticket: &Ticket, command: Auth) {
    if let Err(error) = auth(session, ticket, command).await {
        session.refuse(ticket, &error);
    }
}

pub(super) async fn auth(session: &Session, ticket: &Ticket, Auth { token }: Auth) -> Result<()> {
    let identity = session.services().access.tokens.identify(&token).await?;
    if session.who().is_ok_and(|known| known.user != identity.user) {
        return Err(Code::Forbidden.because("this socket belongs to another user"));
    }
    let fields = json!({"userId": identity.user, "admin": identity.admin});
    session.admit(Some(identity));
    session.ack(ticket, fields);
    Ok(())
}

pub(super) async fn connect_channel(call: &Call) -> Result<()> {
    if !call.services().mesh.round_trip().await {
        return Err(Error::unavailable("a message over the bus did not come back"));
    }
    call.ack(json!({"connected": true}))
}
