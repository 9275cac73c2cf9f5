//! Two hosts with a daemon each, which a client reaches over mutual TLS. Each host is a network namespace, joined to that
//! of the client by a pair of devices. The hosts are 10.0.0.2 and 10.0.1.2, and reach each other through the client's.

use std::process::Command;

use tempfile::TempDir;

use crate::{Running, Service, Session, binary, sh};

const CERTIFICATES: &str = r#"
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
    for ca in ours theirs; do openssl req -x509 $key -subj /CN=$ca -keyout $ca.key -out $ca.pem 2> /dev/null; done
    for pair in host:ours admin:ours nobody:ours unlisted:ours foreign:theirs; do
        name=${pair%:*} ca=${pair#*:}; mkdir $name; cp ours.pem $name/ca.pem
        openssl req -x509 $key -subj /CN=$name -keyout $name/key.pem -out $name/cert.pem -CA $ca.pem -CAkey $ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:10.0.0.2,IP:10.0.1.2 2> /dev/null
    done"#;

pub struct Network {
    /// The processes that keep the network namespaces alive: the client's first, and then one for each host.
    pub holders: [Running; 3],
    pub folder: TempDir,
    pub services: Vec<Service>,
}

impl Network {
    pub fn create() -> Self {
        let holders = [(); 3]
            .map(|()| Running::ready(Command::new("unshare").args(["--net", "sh", "-c", "echo ready; exec cat"])));
        let mut network = Self { holders, folder: tempfile::tempdir().unwrap(), services: Vec::new() };
        let (folder, client) = (network.folder.path(), network.holders[0].pid());
        sh(folder, CERTIFICATES);
        sh(folder, &format!("nsenter -t {client} -n sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'"));
        let fingerprint = |name: &str| {
            sh(folder, &format!("openssl x509 -in {name}/cert.pem -noout -fingerprint -sha256 | cut -d= -f2"))
        };
        let users =
            format!("'{}' = 'root'\n'{}' = 'nobody'", fingerprint("admin").trim(), fingerprint("nobody").trim());
        for (index, host) in network.holders[1..].iter().map(Running::pid).enumerate() {
            let ip = |pid: u32, words: String| sh(folder, &format!("nsenter -t {pid} -n ip {words}"));
            ip(client, format!("link add to{index} type veth peer name home netns {host}"));
            for (pid, device, last) in [(client, format!("to{index}"), 1), (host, "home".to_owned(), 2)] {
                ip(pid, format!("address add 10.0.{index}.{last}/24 dev {device}"));
                ip(pid, format!("link set {device} up"));
                ip(pid, "link set lo up".to_owned());
            }
            ip(host, format!("route add 10.0.0.0/16 via 10.0.{index}.1"));
            let [certificate, key, ca] = ["cert", "key", "ca"].map(|name| folder.join(format!("host/{name}.pem")));
            let config = format!(
                "[tcp]\nlisten = '10.0.{index}.2:7436'\ncertificate = {certificate:?}\nkey = {key:?}\nclient_ca = {ca:?}\n[tcp.users]\n{users}"
            );
            let name = format!("hostname host{index}; exec \"$@\"");
            network.services.push(Service::configured(
                &["nsenter", "-t", &host.to_string(), "-n", "unshare", "--uts", "sh", "-c", &name, "sh"],
                &config,
            ));
        }
        network
    }

    /// Starts `rprofctl` with the certificate of `who`, which is one of the names in [`CERTIFICATES`].
    pub fn client(&self, who: &str, words: &str) -> Session {
        let mut command = Command::new("nsenter");
        command.args(["-t", &self.holders[0].pid().to_string(), "-n"]).arg(binary("rprofctl"));
        Session::with(command.args(words.split(' ')).env("RPROFD_TLS", self.folder.path().join(who)))
    }
}
