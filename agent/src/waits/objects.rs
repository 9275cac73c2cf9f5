//! Makes a name of a file or a socket address that the eBPF programs have sent.

use std::net::{Ipv6Addr, SocketAddr};

use rprofd_shared::event::WaitObject;
use zerocopy::transmute;

/// The bytes of a `sockaddr_un` before its path.
const FAMILY_LEN: usize = 2;

fn up_to_zero(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

pub fn name_of(object: &WaitObject) -> String {
    match object.kind {
        WaitObject::INTERNET_ADDRESS => {
            let bytes: [u8; 16] = transmute!(object.address);
            SocketAddr::new(Ipv6Addr::from(bytes).to_canonical(), object.detail as u16).to_string()
        }
        WaitObject::UNIX_ADDRESS => match object.names[0].get(FAMILY_LEN..object.detail as usize).unwrap_or_default() {
            [0, abstract_name @ ..] => format!("@{}", String::from_utf8_lossy(abstract_name).trim_end_matches('\0')),
            path => up_to_zero(path),
        },
        kind => {
            let parts = object.names.iter().take(object.detail as usize).rev().map(|name| up_to_zero(name));
            let parts: Vec<String> = parts.filter(|part| !part.is_empty() && part != "/").collect();
            format!("{}/{}", if kind == WaitObject::PATH { "" } else { "..." }, parts.join("/"))
        }
    }
}
