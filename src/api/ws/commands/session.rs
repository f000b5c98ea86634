//! `auth` and `channel.connect`.

use serde_json::json;

use super::Call;
use crate::{
    api::ws::session::{Session, Ticket},
    model::{Code, Error, Result, command::Auth, frame::Ack},
};

pub async fn sign_in(session: &Session, ticket: &Ticket, command: Auth) {
    if let Err(error) = auth(session, ticket, command).await {
        session.refuse(ticket, &error);
    }
}

/// A socket may sign in again, to renew a token that is about to expire.
async fn auth(session: &Session, ticket: &Ticket, Auth { token }: Auth) -> Result<()> {
    let pass = session.services().access.identify(&token, session.from).await?;
    if session.who().is_ok_and(|known| *known != *pass.identity) {
        return Err(
            Code::Forbidden.because("this socket belongs to another user, or to one with other roles or groups")
        );
    }
    let fields = json!({"userId": pass.identity.user, "admin": pass.identity.admin});
    session.admit(Some(pass));
    // A sign-in names no agent, so it is not worth a line in the log.
    session.outbox.send(&Ack { id: ticket.id.as_ref(), command: ticket.command, fields });
    Ok(())
}

pub(super) async fn connect_channel(call: &Call) -> Result<()> {
    if !call.services().mesh.round_trip().await {
        return Err(Error::unavailable("a message over the bus did not come back"));
    }
    call.ack(json!({"connected": true}))
}
