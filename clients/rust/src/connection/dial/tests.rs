//! A name whose first address drops packets.

use std::net::{Ipv4Addr, SocketAddr};

use redis::io::AsyncDNSResolver;
use redis::{IntoConnectionInfo, RedisConnectionInfo, RedisFuture};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;

use super::*;
use crate::connection::lane::first_to_accept;

/// Less than the system takes to give up on an address.
const PATIENCE: Duration = Duration::from_secs(30);

struct Name([SocketAddr; 2]);

impl AsyncDNSResolver for Name {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        _: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async { Ok(Box::new(self.0.into_iter()) as _) })
    }
}

fn listen(backlog: u32) -> (TcpListener, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket.listen(backlog).unwrap(), address)
}

#[tokio::test]
async fn both_kinds_of_connection_use_the_second_address() {
    // A listener whose queue is full leaves further attempts unanswered.
    let ((_full, silent), (_listening, good)) = (listen(1), listen(8));
    let mut queue = Vec::new();
    while let Ok(queued) = timeout(Duration::from_millis(500), TcpStream::connect(silent)).await {
        queue.push(queued.unwrap());
    }

    let lane = timeout(PATIENCE, first_to_accept([silent, good].into_iter())).await;
    assert_eq!(lane.unwrap().unwrap().peer_addr().unwrap(), good);

    let no_handshake = RedisConnectionInfo::default().set_skip_set_lib_name();
    let server = "redis://two.invalid".into_connection_info().unwrap();
    let config = untimed().set_dns_resolver(Name([silent, good]));
    let connecting = connect_with(server.set_redis_settings(no_handshake), &config);
    timeout(PATIENCE, connecting).await.unwrap().unwrap();
}
