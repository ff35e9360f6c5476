//! A private authority, for TLS.

use std::path::Path;
use std::process::Command;

use crate::daemon::run;

/// Writes `server.crt` and `server.key` for `localhost`, their issuer `ca.crt`, and `other.crt`,
/// which has issued nothing.
pub fn make_certificates(folder: &Path) {
    let script = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        for ca in ca other; do openssl req -x509 $key -keyout $ca.key -out $ca.crt -subj /CN=$ca; done
        openssl req -x509 $key -keyout server.key -out server.crt -subj /CN=server -CA ca.crt -CAkey ca.key \
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
        chmod 644 server.key";
    run(Command::new("sh").args(["-ec", script]).current_dir(folder)).expect("openssl works");
}
