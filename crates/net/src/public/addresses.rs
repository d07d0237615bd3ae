//! Which hosts and addresses belong to the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const RESERVED_V4: [([u8; 4], u32); 16] = [
    ([0, 0, 0, 0], 8),        // This network, and the unspecified address.
    ([10, 0, 0, 0], 8),       // Private.
    ([100, 64, 0, 0], 10),    // Carrier-grade NAT, and overlay networks.
    ([127, 0, 0, 0], 8),      // Loopback.
    ([168, 63, 129, 16], 32), // Azure's host services, at what looks like a public address.
    ([169, 254, 0, 0], 16),   // Link-local, with most clouds' metadata.
    ([172, 16, 0, 0], 12),    // Private.
    ([192, 0, 0, 0], 24),     // Protocol assignments.
    ([192, 0, 2, 0], 24),     // Documentation.
    ([192, 88, 99, 0], 24),   // 6to4 relays.
    ([192, 168, 0, 0], 16),   // Private.
    ([198, 18, 0, 0], 15),    // Benchmarks.
    ([198, 51, 100, 0], 24),  // Documentation.
    ([203, 0, 113, 0], 24),   // Documentation.
    ([224, 0, 0, 0], 4),      // Multicast.
    ([240, 0, 0, 0], 4),      // Reserved, and broadcast.
];
/// Global unicast. It excludes loopback, local, multicast, IPv4-mapped and unassigned addresses.
const GLOBAL_V6: ([u16; 2], u32) = ([0x2000, 0], 3);
const RESERVED_V6: [([u16; 2], u32); 4] = [
    ([0x2001, 0], 23),     // Protocol assignments, with Teredo.
    ([0x2001, 0xdb8], 32), // Documentation.
    ([0x2002, 0], 16),     // 6to4.
    ([0x3fff, 0], 20),     // Documentation.
];
/// These domains and their subdomains are never public.
const LOCAL_DOMAINS: [&str; 7] =
    ["home.arpa", "instance-data", "internal", "local", "localhost", "metadata", "metadata.goog"];

pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

/// Whether a name, in lower case, is for this machine, its network or a cloud's metadata.
pub fn is_local_name(name: &str) -> bool {
    let name = name.trim_end_matches('.');
    let mut subdomains = LOCAL_DOMAINS.iter().filter_map(|domain| name.strip_suffix(domain));
    subdomains.any(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let contains =
        |&(start, bits)| share_prefix(address.to_bits(), u32::from_be_bytes(start), bits);
    !RESERVED_V4.iter().any(contains)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let join = |high: u16, low: u16| u32::from(high) << 16 | u32::from(low);
    match address.segments() {
        // On a network with only IPv6, NAT64 is the way to every IPv4 server.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] => is_public_v4(join(high, low).into()),
        [first, second, ..] => {
            let contains = |&([high, low], bits): &([u16; 2], u32)| {
                share_prefix(join(first, second), join(high, low), bits)
            };
            contains(&GLOBAL_V6) && !RESERVED_V6.iter().any(contains)
        }
    }
}

fn share_prefix(one: u32, other: u32, bits: u32) -> bool {
    (one ^ other).leading_zeros() >= bits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reserved_range_ends_where_it_should() {
        let reserved = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 \
            127.0.0.1 127.255.255.255 168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 \
            192.0.0.192 192.0.2.1 192.88.99.1 192.168.0.0 192.168.255.255 198.19.255.255 \
            198.51.100.1 203.0.113.1 224.0.0.1 239.255.255.255 240.0.0.0 255.255.255.255 \
            :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 \
            100::1 2001::1 2001:db8::1 2002:a00:1::1 3fff::1 fc00::1 fd00:ec2::254 fe80::1 \
            fec0::1 ff02::1";
        for address in reserved.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.0 \
            169.255.0.0 172.15.255.255 172.32.0.0 192.169.0.0 198.20.0.0 223.255.255.255 \
            64:ff9b::11.0.0.1 2001:200::1 2003::1 2a00::1";
        for address in public.split_whitespace() {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_local_name_is_matched_by_whole_labels() {
        for name in ["localhost", "a.localhost.", "metadata", "metadata.google.internal"] {
            assert!(is_local_name(name), "{name}");
        }
        for name in ["notlocalhost", "metadata.example.com", "internal.example.com"] {
            assert!(!is_local_name(name), "{name}");
        }
    }
}
