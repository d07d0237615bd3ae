//! Facts about the machine: its system, disks, interfaces and listening ports.

use ac_config::VERSION;
use ac_os::{blocking, disks};
use ac_protocol::Fault;
use ac_verb::{
    Context, Idempotency, NoArguments, Verb,
    paths::{PathScope, failure},
    tool,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, Networks, Pid, System};

use super::{cannot, processes};

const MAX_PORTS: usize = 1000;

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("system", "system_info", Idempotency::Safe, |_, _: NoArguments| blocking(info))
            .about("Gives the machine's name, system, processors, memory, load and uptime."),
        tool("system", "disk_usage", Idempotency::Safe, disk_usage).about(
            "Gives the size and the free room of each local disk, or of the file system that \
             holds `path`. It does not add up a folder's files.",
        ),
        tool("system", "network_interfaces", Idempotency::Safe, |_, _: NoArguments| {
            blocking(interfaces)
        })
        .about("Lists the network interfaces, with their addresses and traffic."),
        tool("security", "port_scan_local", Idempotency::Safe, ports).about(
            "Lists up to 1000 TCP and UDP ports that listen on this machine, with their processes \
             where the agent may see them. It reads the system's table, and connects to nothing.",
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Info {
    hostname: String,
    /// `linux`, `macos` or `windows`.
    platform: &'static str,
    os: Option<String>,
    kernel: Option<String>,
    arch: String,
    cpus: usize,
    cpu_model: Option<String>,
    memory_bytes: u64,
    available_memory_bytes: u64,
    swap_bytes: u64,
    free_swap_bytes: u64,
    /// Over 1, 5 and 15 minutes. Windows has none.
    load_average: Option<[f64; 3]>,
    uptime_seconds: Option<u64>,
    agent_version: &'static str,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DiskUsageInput {
    /// An allowed path.
    path: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct DiskUsage {
    disks: Vec<Disk>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Disk {
    /// Its mount point, or the path that was asked about.
    path: String,
    file_system: Option<String>,
    total_bytes: u64,
    available_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct Interfaces {
    interfaces: Vec<Interface>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Interface {
    name: String,
    /// Each with the length of its prefix, as in `127.0.0.1/8`.
    addresses: Vec<String>,
    mac: Option<String>,
    mtu: u64,
    received_bytes: u64,
    sent_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct Ports {
    ports: Vec<Port>,
    /// How many there are, listed or not.
    total: usize,
}

#[derive(Serialize, JsonSchema)]
struct Port {
    protocol: &'static str,
    address: String,
    port: u16,
    /// Whether other machines could reach it, but for a firewall.
    exposed: bool,
    pid: Option<u32>,
    process: Option<String>,
}

fn info() -> Result<Info, Fault> {
    let mut system = System::new().map_err(cannot("read the system's state"))?;
    system.refresh_memory();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    Ok(Info {
        hostname: ac_os::host::name(),
        platform: std::env::consts::OS,
        os: System::long_os_version().ok(),
        kernel: System::kernel_version().ok(),
        arch: System::cpu_arch(),
        cpus: system.cpus().len(),
        cpu_model: system.cpus().first().map(|cpu| cpu.brand().to_owned()),
        memory_bytes: system.total_memory(),
        available_memory_bytes: system.available_memory(),
        swap_bytes: system.total_swap(),
        free_swap_bytes: system.free_swap(),
        load_average: System::load_average().ok().map(|load| [load.one, load.five, load.fifteen]),
        uptime_seconds: System::uptime().ok(),
        agent_version: VERSION,
    })
}

async fn disk_usage(context: Context, input: DiskUsageInput) -> Result<DiskUsage, Fault> {
    let volumes = match input.path {
        None => blocking(disks::all).await.map_err(cannot("list the disks"))?,
        Some(path) => {
            let measure = move |path_scope: &PathScope| {
                let path = path_scope.resolve(&path)?;
                disks::holding(&path).map_err(failure("measure", &path))
            };
            vec![PathScope::with(&context, measure).await?]
        }
    };
    let disks = volumes.into_iter().map(|volume| Disk {
        path: volume.path.to_string_lossy().into(),
        file_system: volume.file_system,
        total_bytes: volume.total,
        available_bytes: volume.available,
    });
    Ok(DiskUsage { disks: disks.collect() })
}

fn interfaces() -> Result<Interfaces, Fault> {
    let networks = Networks::new_with_refreshed_list().map_err(cannot("list the interfaces"))?;
    let all = networks.iter().map(|(name, data)| Interface {
        name: name.to_string_lossy().into(),
        addresses: data.ip_networks().iter().map(ToString::to_string).collect(),
        mac: Some(data.mac_address()).filter(|it| !it.is_unspecified()).map(|it| it.to_string()),
        mtu: data.mtu(),
        received_bytes: data.total_received(),
        sent_bytes: data.total_transmitted(),
    });
    let mut interfaces: Vec<_> = all.collect();
    interfaces.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(Interfaces { interfaces })
}

async fn ports(_: Context, _: NoArguments) -> Result<Ports, Fault> {
    let mut listeners = ac_os::ports::listeners().await.map_err(cannot("list the ports"))?;
    listeners.sort_by_key(|&listener| (listener.address.port(), listener));
    listeners.dedup();
    let table = blocking(processes::table).await?;
    let name = |pid| Some(table.process(Pid::from_u32(pid))?.name().to_string_lossy().into());
    let ports = listeners.iter().take(MAX_PORTS).map(|listener| Port {
        protocol: listener.protocol,
        address: listener.address.ip().to_string(),
        port: listener.address.port(),
        exposed: !listener.address.ip().to_canonical().is_loopback(),
        pid: listener.pid,
        process: listener.pid.and_then(name),
    });
    Ok(Ports { ports: ports.collect(), total: listeners.len() })
}
