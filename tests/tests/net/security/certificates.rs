//! Makes authorities and certificates with `openssl`.

use crate::support::*;
use std::path::PathBuf;
use std::time::SystemTime;

pub const ANY_TLS_PORT: &str = "tls://127.0.0.1:0";

/// Makes a key, and a certificate if `-x509` follows or a request for one if `-new` does.
const OPENSSL_REQ: &str =
    "openssl req -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Names are spelt as the public authorities spell them. `openssl ca` needs the rest.
const OPENSSL_CONFIG: &str = "
[req]
string_mask = nombstr
distinguished_name = empty
[ca]
default_ca = signer
[signer]
database = signed
new_certs_dir = .
rand_serial = yes
default_md = sha256
copy_extensions = copy
policy = empty
[empty]
";

const HOLDER: &str = "-subj /CN=holder -addext subjectAltName=IP:127.0.0.1,IP:::1";

/// Makes the authority `name`, and a certificate for both loopback addresses that it has signed.
pub fn certificates(scratch: &Scratch, name: &str) -> [PathBuf; 3] {
    certificates_of(scratch, name, &format!("/CN={name}"))
}

pub fn certificates_of(scratch: &Scratch, name: &str, subject: &str) -> [PathBuf; 3] {
    std::fs::write(scratch.0.join("openssl.cnf"), OPENSSL_CONFIG).unwrap();
    let line = format!(
        "{OPENSSL_REQ} -x509 -out {name}.ca -keyout {name}.cakey -addext basicConstraints=CA:TRUE"
    );
    run_words(&scratch.0, line.split(' ').chain(["-subj", subject]));
    let files = format!("-out {name}.pem -keyout {name}.key -CA {name}.ca -CAkey {name}.cakey");
    run(&scratch.0, &format!("{OPENSSL_REQ} -x509 {HOLDER} {files}"));
    ["ca", "pem", "key"].map(|ending| scratch.0.join(format!("{name}.{ending}")))
}

/// Has the authority `ours` sign a certificate that expires at `end`, and gives that and its key.
pub fn certificate_until(scratch: &Scratch, end: SystemTime) -> [PathBuf; 2] {
    let seconds = end.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
    let date = run(&scratch.0, &format!("date -u -d @{seconds} +%y%m%d%H%M%SZ"));
    std::fs::write(scratch.0.join("signed"), "").unwrap();
    run(&scratch.0, &format!("{OPENSSL_REQ} -new {HOLDER} -out brief.csr -keyout brief.key"));
    let sign =
        "openssl ca -batch -config openssl.cnf -cert ours.ca -keyfile ours.cakey -preserveDN";
    run(&scratch.0, &format!("{sign} -in brief.csr -out brief.pem -enddate {date}"));
    ["brief.pem", "brief.key"].map(|name| scratch.0.join(name))
}
