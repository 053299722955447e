//! Hosts on one bridge, and cuts between them.

use duely_harness::Host;

use crate::sandbox::run;

const SUBNET: &str = "10.77.0";
/// No interface has this address.
const NOBODY: &str = "02:00:00:00:00:ff";

/// Makes the bridge, and gives the host that this process and its clients are on.
pub fn create() -> Host {
    run("mount -t tmpfs none /run");
    run("ip link set lo up");
    run("ip link add eth0 type bridge");
    run("ip link set eth0 address 02:00:00:00:00:01");
    run(&format!("ip address add {SUBNET}.1/24 dev eth0"));
    run("ip link set eth0 up");
    Host { address: format!("{SUBNET}.1"), namespace: None }
}

/// Makes so many hosts, whose addresses end in `first` and the numbers after it.
pub fn hosts(first: usize, count: usize) -> Vec<Host> {
    let host = |number| {
        let (name, address) = (format!("host{number}"), format!("{SUBNET}.{number}"));
        run(&format!("ip netns add {name}"));
        run(&format!("ip link add {name} type veth peer name eth0 netns {name}"));
        run(&format!("ip link set {name} master eth0 up"));
        let host = Host { address, namespace: Some(format!("/run/netns/{name}").into()) };
        ip(&host, "link set lo up");
        ip(&host, &format!("address add {}/24 dev eth0", host.address));
        ip(&host, "link set eth0 up");
        host
    };
    (first..first + count).map(host).collect()
}

fn ip(host: &Host, words: &str) {
    let mut command = std::process::Command::new("ip");
    command.args(words.split(' '));
    duely_harness::output(host.enter(command), b"").ok();
}

/// Packets from one host to the other vanish, and the sender is not told. The other way stays open.
pub fn cut(from: &Host, to: &Host) {
    ip(from, &format!("neighbour replace {} lladdr {NOBODY} dev eth0 nud permanent", to.address));
}

pub fn mend(from: &Host, to: &Host) {
    ip(from, &format!("neighbour delete {} dev eth0", to.address));
}
