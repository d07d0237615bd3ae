//! The sockets that listen on this machine, from the system's own table. Nothing is dialled.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use super::{
    platform::Platform,
    programs,
    run::{Limits, run},
};

const LIMITS: Limits = Limits { time: Duration::from_secs(30), output_bytes: 8 << 20 };

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listener {
    pub address: SocketAddr,
    /// `tcp` or `udp`.
    pub protocol: &'static str,
    /// `None` where the process is another user's.
    pub pid: Option<u32>,
}

/// The addresses at which a local server may listen on a port, in the order to try them.
pub fn loopback(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

pub async fn listeners() -> io::Result<Vec<Listener>> {
    match Platform::current() {
        Platform::Linux => tokio::task::spawn_blocking(from_procfs).await?,
        Platform::Windows => Ok(from_netstat(&output("netstat", &["-ano"]).await?)),
        Platform::MacOs | Platform::Other => {
            let arguments = ["-nP", "-iTCP", "-sTCP:LISTEN", "-iUDP", "-FptPn"];
            Ok(from_lsof(&output("/usr/sbin/lsof", &arguments).await?))
        }
    }
}

async fn output(program: &str, arguments: &[&str]) -> io::Result<String> {
    let mut command = programs::command(program);
    command.args(arguments);
    Ok(run(command, LIMITS).await.map_err(io::Error::other)?.stdout.text())
}

fn from_procfs() -> io::Result<Vec<Listener>> {
    let owners = socket_owners();
    let listener = |(address, protocol, inode)| Listener {
        address,
        protocol,
        pid: owners.get(&inode).copied(),
    };
    Ok(procfs_sockets()?.into_iter().map(listener).collect())
}

/// The addresses and inodes of the TCP sockets that listen on a port.
#[cfg(target_os = "linux")]
pub(crate) fn tcp_listeners_on(port: u16) -> io::Result<Vec<(IpAddr, u64)>> {
    let on_port = procfs_sockets()?.into_iter().filter(|it| it.0.port() == port && it.1 == "tcp");
    Ok(on_port.map(|(address, _, inode)| (address.ip(), inode)).collect())
}

/// Each listening socket's address, protocol and inode.
fn procfs_sockets() -> io::Result<Vec<(SocketAddr, &'static str, u64)>> {
    // The kernel's numbers for the states `LISTEN` and `CLOSE`, which is UDP with no peer.
    const TABLES: [(&str, &str, &str); 4] =
        [("tcp", "tcp", "0A"), ("tcp6", "tcp", "0A"), ("udp", "udp", "07"), ("udp6", "udp", "07")];
    let mut sockets = Vec::new();
    for (table, protocol, listening) in TABLES {
        let file = match File::open(format!("/proc/net/{table}")) {
            Err(_) if table.ends_with('6') => continue,
            opened => opened?,
        };
        for line in BufReader::new(file).lines() {
            let line = line?;
            let fields: Vec<_> = line.split_whitespace().collect();
            if let [_, local, _, state, _, _, _, _, _, inode, ..] = fields[..]
                && state == listening
                && let Some(address) = procfs_address(local)
            {
                sockets.push((address, protocol, inode.parse().unwrap_or_default()));
            }
        }
    }
    Ok(sockets)
}

/// Maps each socket's inode to a process that has it open.
fn socket_owners() -> HashMap<u64, u32> {
    let entries = |path: String| fs::read_dir(path).into_iter().flatten().flatten();
    let pids = entries("/proc".into()).filter_map(|it| it.file_name().to_str()?.parse().ok());
    let sockets_of = |pid: u32| {
        entries(format!("/proc/{pid}/fd")).filter_map(move |entry| {
            let target = fs::read_link(entry.path()).ok()?;
            let inode = target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?;
            Some((inode.parse().ok()?, pid))
        })
    };
    pids.flat_map(sockets_of).collect()
}

/// Parses an address in hex, written as 32-bit words in the machine's byte order.
fn procfs_address(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let words = hex::decode(address).ok()?;
    let words = words.as_chunks().0.iter();
    let bytes: Vec<_> = words.flat_map(|&word| u32::from_be_bytes(word).to_ne_bytes()).collect();
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?).into())
}

/// Parses `netstat -ano`. State names are localised, so a listener is recognised by having no peer.
fn from_netstat(text: &str) -> Vec<Listener> {
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (protocol, local, pid) = match fields[..] {
            ["TCP", local, peer, .., pid] if peer.ends_with(":0") => ("tcp", local, pid),
            ["UDP", local, "*:*", pid] => ("udp", local, pid),
            _ => return None,
        };
        Some(Listener { address: local.parse().ok()?, protocol, pid: pid.parse().ok() })
    };
    text.lines().filter_map(parse).collect()
}

/// Parses `lsof -F`. Each line is a field named by its first letter, and a socket's last is its
/// address.
fn from_lsof(text: &str) -> Vec<Listener> {
    let mut pid = None;
    let mut protocol = "tcp";
    let mut any = IpAddr::from(Ipv4Addr::UNSPECIFIED);
    let mut listeners = Vec::new();
    for field in text.lines().filter_map(|line| line.split_at_checked(1)) {
        match field {
            ("p", id) => pid = id.parse().ok(),
            ("t", "IPv6") => any = Ipv6Addr::UNSPECIFIED.into(),
            ("t", _) => any = Ipv4Addr::UNSPECIFIED.into(),
            ("P", name) => protocol = if name == "UDP" { "udp" } else { "tcp" },
            ("n", name) => {
                let address = match name.strip_prefix("*:") {
                    Some(port) => port.parse().ok().map(|port| SocketAddr::new(any, port)),
                    None => name.parse().ok(),
                };
                listeners.extend(address.map(|address| Listener { address, protocol, pid }));
            }
            _ => {}
        }
    }
    listeners
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn netstat_and_lsof_give_the_listeners_and_no_connection() {
        let listener = |address: &str, protocol, pid| Listener {
            address: address.parse().unwrap(),
            protocol,
            pid: Some(pid),
        };
        let wanted = [listener("[::]:80", "tcp", 4), listener("127.0.0.1:53", "udp", 9)];
        let netstat = "  Proto Lokale Adresse\r\n  TCP [::]:80 [::]:0 ABHÖREN 4\r\n  \
            TCP 127.0.0.1:5 127.0.0.1:80 HERGESTELLT 7\r\n  UDP 127.0.0.1:53 *:* 9\r\n";
        assert_eq!(from_netstat(netstat), wanted);
        let lsof = "p4\nf3\ntIPv6\nPTCP\nn*:80\np9\nf5\ntIPv4\nPUDP\nn127.0.0.1:53\n\
            f6\ntIPv4\nPUDP\nn127.0.0.1:5->127.0.0.1:53\nf7\ntIPv4\nPUDP\nn*:*\n";
        assert_eq!(from_lsof(lsof), wanted);
    }
}
