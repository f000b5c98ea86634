//! How much of a socket may be read now. A socket is not read while what it or its user has sent is piling up.

use super::session::Session;
use crate::{
    budget::{Charge, Pool, SMALL_BYTES},
    model::limits,
    socket::Partial,
};

/// What one user may have waiting for congested links. Others' messages queue behind it.
const BUS_BYTES: usize = 2 << 20;

/// The room that a socket holds for a message of which only a part has come.
#[derive(Default)]
pub(super) struct FlowControl(Option<Box<Reservation>>);

struct Reservation {
    charge: Charge,
    /// Whether the charge covers the whole message.
    is_whole: bool,
    partial: Partial,
}

impl FlowControl {
    /// The most bytes to read, which is 0 if the socket must wait.
    pub fn allowance(&mut self, session: &Session) -> usize {
        let (share, backlog) = (session.share(), session.outbox.backlog());
        let most_unread = if session.is_signed_in() { 3 * limits::UNREAD_BYTES } else { limits::TOKENLESS_FRAME_BYTES };
        let ignores_answers = backlog > most_unread || (backlog > SMALL_BYTES && !share.has_spare_room(Pool::Unread));
        // While Redis is away, waiting would not help, and would stop what stays within this node.
        let on_bus = share.used(Pool::Bus);
        let fills_bus = (on_bus > BUS_BYTES || (on_bus > 0 && !share.has_room(Pool::Bus, 0)))
            && session.services().mesh.bus_works();
        if ignores_answers || fills_bus || session.queues.is_full() {
            return 0;
        }
        let has_room = share.has_spare_room(Pool::Commands);
        let Some(reservation) = &mut self.0 else { return if has_room { usize::MAX } else { 0 } };
        if !reservation.is_whole {
            let size = expected_size(reservation.partial).min(share.most(Pool::LargeCommands));
            let Some(charge) = share.reserve(Pool::LargeCommands, size) else { return 0 };
            (reservation.charge, reservation.is_whole) = (charge, true);
        }
        // A message that has its room is always finished, or sockets could wait for each other for ever.
        if has_room { usize::MAX } else { reservation.partial.missing.max(1) }
    }

    /// After a read. `is_same` says that no message has ended in it.
    pub fn update(&mut self, session: &Session, partial: Option<Partial>, is_same: bool) {
        let Some(partial) = partial else { return self.0 = None };
        let size = expected_size(partial);
        match &mut self.0 {
            Some(held)
                if is_same && held.is_whole && (size <= held.charge.bytes() || held.charge.bytes() > SMALL_BYTES) =>
            {
                held.partial = partial;
            }
            _ => {
                let is_whole = size <= SMALL_BYTES;
                let charge = session.share().charge(Pool::Commands, if is_whole { size } else { partial.held });
                self.0 = Some(Box::new(Reservation { charge, is_whole, partial }));
            }
        }
    }
}

/// The size of a message in fragments is not known until its last.
fn expected_size(Partial { held, missing, is_fragmented }: Partial) -> usize {
    if is_fragmented && held + missing > SMALL_BYTES { limits::FRAME_BYTES } else { held + missing }
}
