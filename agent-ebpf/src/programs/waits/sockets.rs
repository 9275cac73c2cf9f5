//! Names a connection by the address of its listening end, which all clients of a server share.

use rprofd_shared::{
    control::Control,
    event::WaitObject,
    wait::{Field, mix},
};

use super::{
    files::{File, announce},
    kernel_memory::Pointer,
};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
/// The first byte of every IPv4 loopback address.
const LOOPBACK_NETWORK: u8 = 127;
/// The third word of an IPv6 address that stands for an IPv4 address.
const MAPPED_IPV4: u32 = 0xffff_u32.to_be();

#[derive(Default)]
pub struct Connection {
    /// The id of the listening end's address, or zero if there is none.
    pub object: u64,
    /// Whether the socket is the listening end.
    pub is_server: bool,
    pub is_loopback: bool,
}

/// Fills in what can be read of the connection of `file`, which is a socket.
#[inline(always)]
pub fn describe(control: &Control, file: File, connection: &mut Connection) {
    if let Some(socket) =
        file.0.follow(control, Field::FileData).and_then(|data| data.follow(control, Field::SocketState))
    {
        describe_socket(control, socket, connection);
    }
}

/// Like [`describe`], for the kernel's `struct sock`.
#[inline(never)]
pub fn describe_socket(control: &Control, socket: Pointer, connection: &mut Connection) {
    let _ = match socket.read::<u16>(control, Field::Family) {
        Some(AF_UNIX) => describe_unix(control, socket, connection),
        Some(family @ (AF_INET | AF_INET6)) => describe_internet(control, socket, family, connection),
        _ => None,
    };
}

#[inline(always)]
fn describe_internet(control: &Control, socket: Pointer, family: u16, connection: &mut Connection) -> Option<()> {
    let (mut local, mut remote) = ([0, 0, MAPPED_IPV4, 0], [0, 0, MAPPED_IPV4, 0]);
    if family == AF_INET {
        socket.member(control, Field::LocalAddress).copy_to(&mut local[3..]);
        socket.member(control, Field::RemoteAddress).copy_to(&mut remote[3..]);
    } else {
        socket.member(control, Field::LocalAddress6).copy_to(&mut local);
        socket.member(control, Field::RemoteAddress6).copy_to(&mut remote);
    }
    let digest = |words: &[u32; 4]| words.iter().fold(1, |hash, &word| mix(hash, word.into()));
    let remote_port = u16::from_be(socket.read(control, Field::RemotePort)?);
    connection.is_loopback = digest(&local) == digest(&remote)
        || (remote[2] == MAPPED_IPV4 && remote[3].to_ne_bytes()[0] == LOOPBACK_NETWORK);
    // An accepted socket inherits the backlog of its listener.
    connection.is_server = remote_port == 0 || socket.read::<u32>(control, Field::ListenBacklog)? != 0;
    let (address, port) =
        if connection.is_server { (local, socket.read(control, Field::LocalPort)?) } else { (remote, remote_port) };
    connection.object = announce(control, mix(digest(&address), port.into()), |object| {
        (object.kind, object.detail, object.address) = (WaitObject::INTERNET_ADDRESS, port.into(), address);
    });
    Some(())
}

#[inline(always)]
fn describe_unix(control: &Control, socket: Pointer, connection: &mut Connection) -> Option<()> {
    // An accepted socket shares the address of its listener, and a client seldom has one.
    let own = socket.follow(control, Field::UnixAddress);
    (connection.is_server, connection.is_loopback) = (own.is_some(), true);
    let address = own.or_else(|| socket.follow(control, Field::UnixPeer)?.follow(control, Field::UnixAddress))?;
    let (name, len) =
        (address.member(control, Field::UnixAddressName), address.read::<u32>(control, Field::UnixAddressLength)?);
    // The kernel may reuse the address's memory for another name, which the name's last bytes tell apart.
    let last_bytes = Pointer(name.0 + u64::from(len) - 8).load()?;
    connection.object = announce(control, mix(mix(1, address.0), last_bytes), |object| {
        (object.kind, object.detail) = (WaitObject::UNIX_ADDRESS, len);
        name.copy_to(&mut object.names[0]);
    });
    Some(())
}
