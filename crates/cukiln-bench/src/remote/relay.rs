//! Stands between a client and its server, to add latency and to count bytes in the same way for every client.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

pub struct Relay {
    pub address: SocketAddr,
    /// Towards the client, and towards the server.
    bytes: [Arc<AtomicU64>; 2],
}

impl Relay {
    pub fn start(server: SocketAddr, round_trip: Duration) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let relay = Self { address: listener.local_addr()?, bytes: Default::default() };
        let [down, up] = relay.bytes.clone();
        thread::spawn(move || {
            listener.incoming().try_for_each(|client| {
                let (client, server) = (client?, TcpStream::connect(server)?);
                // Making the connection takes a round trip too.
                let connected = Instant::now() + round_trip;
                pass_on(&server, &client, connected, round_trip / 2, down.clone())?;
                pass_on(&client, &server, connected, round_trip / 2, up.clone())
            })
        });
        Ok(relay)
    }

    /// Megabytes down and up, since the last call.
    pub fn take_megabytes(&self) -> [f64; 2] {
        self.bytes.each_ref().map(|bytes| bytes.swap(0, Relaxed) as f64 / 1e6)
    }
}

/// Reading goes on while earlier bytes wait, so that the delay does not limit the bandwidth.
fn pass_on(from: &TcpStream, to: &TcpStream, start: Instant, delay: Duration, bytes: Arc<AtomicU64>) -> io::Result<()> {
    let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
    to.set_nodelay(true)?;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now().max(start) + delay, buffer[..length].to_vec())).is_ok()
        {
            bytes.fetch_add(length as u64, Relaxed);
        }
    });
    thread::spawn(move || {
        for (due, piece) in receiver {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&piece)?;
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}
