//! `auth` and `channel.connect`.

use super::context::CommandContext;
use crate::{
    api::ws::session::{CommandInfo, Session},
    model::{
        Code, Error, Result,
        ack::{Ack, Connected, SignedIn},
        command::Auth,
    },
};

pub async fn sign_in(session: &Session, info: &CommandInfo, command: Auth) {
    if let Err(error) = auth(session, info, command).await {
        session.refuse(info, error);
    }
}

/// A socket may sign in again, to renew a token that is about to expire.
async fn auth(session: &Session, info: &CommandInfo, Auth { token }: Auth) -> Result<()> {
    let login = session.services().access.identify(&token, session.from).await?;
    if session.who().is_ok_and(|known| *known != *login.identity) {
        return Err(
            Code::Forbidden.because("this socket belongs to another user, or to one with other roles or groups")
        );
    }
    let fields = SignedIn { user_id: login.identity.user.clone(), admin: login.identity.admin };
    session.admit(Some(login));
    // A sign-in names no agent, so it is not worth a line in the log.
    session.outbox.send_json(&Ack { id: info.id.as_ref(), command: info.command, fields });
    Ok(())
}

pub(super) async fn connect_channel(context: &CommandContext) -> Result<()> {
    if !context.services().mesh.round_trip().await {
        return Err(Error::unavailable("a message over the bus did not come back"));
    }
    context.ack(Connected { connected: true })
}
