//! Both ends of HTTP, as far as the tests need them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::Value;

use crate::site::{AUTOPILOT, Site};

/// Answers one request with 200, and gives its head and its body.
pub fn receive(listener: &TcpListener) -> (String, Vec<u8>) {
    let mut request = BufReader::new(listener.accept().unwrap().0);
    let head = request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let head = Vec::from_iter(head).join("\n").to_lowercase();
    let length = head.lines().find_map(|it| it.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    request.read_exact(&mut body).unwrap();
    request
        .get_mut()
        .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
        .unwrap();
    (head, body)
}

/// `autopilot serve`, until it is dropped.
pub struct Server<'a> {
    site: &'a Site,
    _process: Owned,
    pub address: String,
    pub token: String,
}

pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl<'a> Server<'a> {
    pub fn of(site: &'a Site, flags: &[&str]) -> Self {
        Self::at(site, "127.0.0.1:0", flags)
    }

    pub fn at(site: &'a Site, address: &str, flags: &[&str]) -> Self {
        let mut command = site.command(AUTOPILOT);
        command.args(["serve", "--listen", address]).args(flags);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, token) = line.split_once("/#token=").unwrap_or((line.trim_end_matches('/'), ""));
        Self { site, _process: Owned(child), address: address.to_owned(), token: token.to_owned() }
    }

    fn curl(&self, path: &str, flags: &[&str]) -> std::process::Command {
        let mut curl = self.site.command("curl");
        curl.args(["-sN", "--path-as-is", "--max-time", "120", "--oauth2-bearer", &self.token]).args(flags);
        curl.arg(format!("{}{path}", self.address));
        curl
    }

    /// `flags` are curl's.
    pub fn request(&self, path: &str, flags: &[&str]) -> (u16, String) {
        let said = self.curl(path, flags).args(["-w", "%{http_code}"]).output().unwrap().stdout;
        let said = String::from_utf8(said).unwrap();
        let (body, status) = said.split_at(said.len() - 3);
        (status.parse().unwrap(), body.to_owned())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.request(path, &[]);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value, expected: u16) -> Value {
        let (status, body) = self.request(path, &["--data-raw", &body.to_string()]);
        assert_eq!(status, expected, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    pub fn stream(&self, path: &str, after: u64) -> Stream {
        let mut curl = self.curl(path, &["-H", &format!("Last-Event-ID: {after}")]);
        let mut child = curl.stdout(Stdio::piped()).spawn().unwrap();
        Stream { lines: BufReader::new(child.stdout.take().unwrap()).lines(), _curl: Owned(child) }
    }
}

pub struct Stream {
    lines: std::io::Lines<BufReader<ChildStdout>>,
    _curl: Owned,
}

#[derive(Debug, Default, PartialEq)]
pub struct Sent {
    pub id: Option<u64>,
    pub name: String,
    pub data: Value,
}

impl Iterator for Stream {
    type Item = Sent;

    fn next(&mut self) -> Option<Sent> {
        let mut sent = Sent::default();
        loop {
            match self.lines.next()?.unwrap().split_once(": ") {
                Some(("id", id)) => sent.id = Some(id.parse().unwrap()),
                Some(("event", name)) => sent.name = name.to_owned(),
                Some(("data", data)) => sent.data = serde_json::from_str(data).unwrap(),
                None if !sent.data.is_null() => return Some(sent),
                _ => {}
            }
        }
    }
}
