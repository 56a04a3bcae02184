//! Debian's `docker-registry`, on a free loopback port.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use tempfile::TempDir;

use super::http::Message;
use super::image::{INDEX_TYPE, MANIFEST_TYPE, TestImage, descriptor, digest};

pub const USERNAME: &str = "tester";
pub const PASSWORD: &str = "hunter2-secret";
const PASSWORD_BCRYPT: &str = "$2b$04$SarI5lreAc310Hm38AEXouS67gjdQdJK9F64b81IJyVPIAS6zKdrW";

/// Stops when dropped.
pub struct TestRegistry {
    /// `127.0.0.1:<port>`
    pub address: String,
    process: Child,
    _dir: TempDir,
}

/// The login of a private registry, as `config.json` and the `Authorization` header hold it.
pub fn encoded_login() -> String {
    BASE64_STANDARD.encode(format!("{USERNAME}:{PASSWORD}"))
}

impl TestRegistry {
    /// `None`, after saying that the test is skipped, if the program is missing. In CI it panics.
    pub fn start() -> Option<Self> {
        Self::launch(false)
    }

    /// One that asks for `USERNAME` and `PASSWORD`.
    pub fn start_private() -> Option<Self> {
        Self::launch(true)
    }

    fn launch(private: bool) -> Option<Self> {
        let dir = tempfile::tempdir().expect("a temporary directory");
        let (config_path, users) = (dir.path().join("config.yml"), dir.path().join("htpasswd"));
        let mut config = json!({
            "version": "0.1",
            "log": { "level": "info", "accesslog": { "disabled": true } },
            "storage": { "filesystem": { "rootdirectory": dir.path().join("data") } },
            "http": { "addr": "127.0.0.1:0", "relativeurls": true, "secret": "test" },
        });
        if private {
            fs::write(&users, format!("{USERNAME}:{PASSWORD_BCRYPT}\n")).expect("write htpasswd");
            config["auth"] = json!({ "htpasswd": { "realm": "test", "path": users } });
        }
        fs::write(&config_path, config.to_string()).expect("write the config");

        let mut command = Command::new("docker-registry");
        // `REGISTRY_*` variables would override the config.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.arg("serve").arg(config_path).stdout(Stdio::null()).stderr(Stdio::piped());
        let process = match command.spawn() {
            Ok(process) => process,
            Err(error) => {
                let why = format!("cannot run docker-registry: {error}");
                assert!(std::env::var_os("CI").is_none(), "{why}");
                writeln!(io::stderr(), "SKIPPED: {why}").expect("write to stderr");
                return None;
            }
        };
        let mut registry = Self { address: String::new(), process, _dir: dir };
        let mut log = BufReader::new(registry.process.stderr.take().expect("a pipe"));
        let mut seen = String::new();
        while !seen.contains("listening on ") {
            assert!(log.read_line(&mut seen).expect("read the log") > 0, "it exited: {seen}");
        }
        let (_, rest) = seen.split_once("listening on ")?;
        registry.address = rest.chars().take_while(|c| *c != '"').collect();
        std::thread::spawn(move || io::copy(&mut log, &mut io::sink()));
        Some(registry)
    }

    /// Pushes to `NAME:TAG`, and returns the reference to pull.
    pub fn push(&self, name: &str, image: &TestImage) -> String {
        let (repository, tag) = name.split_once(':').expect("NAME:TAG");
        for blob in image.blobs() {
            let opened = self.send(Message::request("POST", &path(repository, "blobs/uploads/")));
            let location = opened.header("location").expect("an upload address");
            let target = format!("{location}&digest={}", digest(&blob));
            self.send(Message::request("PUT", &target).with_body(blob));
        }
        self.put_manifest(repository, tag, MANIFEST_TYPE, image.manifest())
    }

    /// Pushes an index of Linux images, each for the architecture beside it.
    pub fn push_index(&self, name: &str, images: &[(&str, &TestImage)]) -> String {
        let (repository, tag) = name.split_once(':').expect("NAME:TAG");
        let mut entries = Vec::new();
        for (architecture, image) in images {
            self.push(&format!("{name}-{architecture}"), image);
            let mut entry = descriptor(MANIFEST_TYPE, &image.manifest());
            entry["platform"] = json!({ "os": "linux", "architecture": architecture });
            entries.push(entry);
        }
        let index = json!({ "schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries });
        self.put_manifest(repository, tag, INDEX_TYPE, index.to_string().into())
    }

    /// Reads `manifests/…` or `blobs/…`.
    pub fn get(&self, repository: &str, object: &str) -> Vec<u8> {
        let request = Message::request("GET", &path(repository, object));
        self.send(request.with("accept", MANIFEST_TYPE)).body
    }

    fn put_manifest(&self, repository: &str, tag: &str, kind: &str, json: Vec<u8>) -> String {
        let request = Message::request("PUT", &path(repository, &format!("manifests/{tag}")));
        self.send(request.with("content-type", kind).with_body(json));
        format!("{}/{repository}:{tag}", self.address)
    }

    fn send(&self, request: Message) -> Message {
        let request = request.with("authorization", &format!("Basic {}", encoded_login()));
        let response = request.send(&self.address).expect("reach the registry");
        assert!(response.is_success(), "{}", String::from_utf8_lossy(&response.body));
        response
    }
}

fn path(repository: &str, object: &str) -> String {
    format!("/v2/{repository}/{object}")
}

impl Drop for TestRegistry {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
