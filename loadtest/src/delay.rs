//! A TCP proxy that holds bytes back for a fixed time, as distance does. It keeps their order, and reads on meanwhile.
//!
//! It uses plain threads, since tokio's timers round up to a millisecond.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

const READ_BYTES: usize = 256 << 10;
/// Far more reads than fit in a delay, so only a receiver that has stopped reading holds the sender up.
const READS_IN_FLIGHT: usize = 16_384;

/// Returns a port that leads to the loopback port `server`, until this program ends.
pub fn proxy(server: u16, round_trip: Duration) -> io::Result<u16> {
    let listener = TcpListener::bind(("127.0.0.1", 0))?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            if let Err(error) = join(client, server, round_trip / 2) {
                eprintln!("The delaying proxy dropped a connection: {error}");
            }
        }
    });
    Ok(port)
}

fn join(client: TcpStream, server: u16, one_way: Duration) -> io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", server))?;
    carry(client.try_clone()?, server.try_clone()?, one_way)?;
    carry(server, client, one_way)
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (departures, arrivals) = mpsc::sync_channel::<(Instant, Vec<u8>)>(READS_IN_FLIGHT);
    thread::spawn(move || {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(read @ 1..) = from.read(&mut buffer) {
            if departures.send((Instant::now() + delay, buffer[..read].to_vec())).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        for (due, bytes) in arrivals {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Write);
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_late_whole_and_in_order() {
        let (server, round_trip) = (TcpListener::bind(("127.0.0.1", 0)).unwrap(), Duration::from_millis(40));
        let port = proxy(server.local_addr().unwrap().port(), round_trip).unwrap();
        let sent: Vec<u8> = (0..250_000_u32).flat_map(u32::to_be_bytes).collect();
        let (mut client, began) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), Instant::now());
        client.write_all(&sent).unwrap();
        drop(client);
        let mut received = Vec::new();
        server.accept().unwrap().0.read_to_end(&mut received).unwrap();
        assert!(received == sent && began.elapsed() >= round_trip / 2);
    }
}
