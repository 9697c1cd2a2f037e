use std::process::Command;

use tonic::Status;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use crate::Client;
use crate::mock::Mock;

#[test]
fn a_credential_goes_in_every_request_and_nowhere_else() {
    let mock = Mock::start(None);
    let headers = [("remote_header", "Authorization=Bearer s3cret"), ("remote_exec_header", "x-workers=only")];
    let client = Client::new(&mock, &headers);
    assert!(!client.hits("one", &[&[1; 50_000]]));
    client.assert_quiet();
    mock.fail("GetActionResult", [Status::unauthenticated("the token s3cret\x1b[2J has expired")]);
    assert!(!client.hits("two", &[]));
    client.assert_warned_once("the token *** [2J has expired");

    let state = mock.state();
    assert!(state.calls.iter().all(|(_, it)| it["authorization"] == "Bearer s3cret" && !it.contains_key("x-workers")));
    assert!(!state.blobs.values().any(|blob| String::from_utf8_lossy(blob).contains("s3cret")));
    assert!(!client.heard.notes.lock().unwrap().contains("s3cret"));
    let search = Command::new("grep").args(["-r", "s3cret"]).arg(client.directory.path()).status().unwrap();
    assert_eq!(search.code(), Some(1));
}

#[test]
fn tls_checks_the_server_and_presents_the_clients_certificate() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).display().to_string();
    for name in ["server", "client"] {
        let args = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem \
             -addext subjectAltName=DNS:{name}.test -addext basicConstraints=critical,CA:FALSE"
        );
        let made = Command::new("openssl").args(args.split_whitespace()).current_dir(&directory).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let read = |name| std::fs::read(path(name)).unwrap();
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(read("server.pem"), read("server.key")));
    let mock = Mock::start(Some(tls.client_ca_root(Certificate::from_pem(read("client.pem")))));
    let (address, files) = (format!("127.0.0.1:{}", mock.port), ["server.pem", "client.pem", "client.key"].map(path));
    let options = [
        ("remote_cache", &*address),
        ("remote_retries", "0"),
        ("tls_authority_override", "server.test"),
        ("tls_certificate", &files[0]),
        ("tls_client_certificate", &files[1]),
        ("tls_client_key", &files[2]),
    ];
    let writer = Client::new(&mock, &options);
    assert!(!writer.hits("key", &[b"bytes"]));
    writer.assert_quiet();
    assert!(Client::new(&mock, &options).hits("key", &[b"bytes"]));

    for (change, phrase) in [
        (&[("tls_certificate", "")][..], "certificate"),
        (&[("tls_authority_override", "another.test")], "not valid for name"),
        (&[("tls_client_certificate", ""), ("tls_client_key", "")], "goes on without it"),
    ] {
        let client = Client::new(&mock, &[&options, change].concat());
        assert!(!client.hits("key", &[b"bytes"]));
        client.assert_warned_once(phrase);
    }
}
