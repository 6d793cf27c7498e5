//! A broker and its devices, in one temporary folder.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

pub struct Site {
    folder: TempDir,
    pub address: SocketAddr,
    pub broker: Option<Child>,
}

impl Site {
    /// A running broker in the folder `broker`. Each device's folder has the device's name.
    pub fn new(options: &str, devices: &[&str]) -> Self {
        let mut site = Self::empty();
        site.sh(format!("pqwg-broker init broker --endpoint {} {options}", site.address));
        site.start();
        devices.iter().for_each(|name| site.join(name));
        site
    }

    pub fn empty() -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let host = Ipv4Addr::new(127, COUNT.fetch_add(1, Ordering::Relaxed), high, low);
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { folder, address: (host, 21830).into(), broker: None }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn start(&mut self) {
        self.start_after(":");
    }

    pub fn start_after(&mut self, script: &str) {
        let script = format!("{script}; exec pqwg-broker serve broker --listen {}", self.address);
        let child = self.broker.insert(self.shell(script).stderr(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        assert_has(lines.next().unwrap(), "listening on");
        thread::spawn(move || lines.for_each(|line| println!("{line}")));
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.broker.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }

    pub fn shell(&self, script: impl AsRef<str>) -> Command {
        let program = std::env::var("CARGO_BIN_EXE_pqwg-broker").unwrap();
        let programs = PathBuf::from(program).with_file_name("");
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", script.as_ref()]).current_dir(&self.folder).stdin(Stdio::null());
        command.env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
        command
    }

    /// Standard output and error of a script, and whether it succeeded.
    pub fn try_sh(&self, script: impl AsRef<str>) -> (String, String, bool) {
        let output = self.shell(script).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().trim().to_owned();
        (text(output.stdout), text(output.stderr), output.status.success())
    }

    #[track_caller]
    pub fn sh(&self, script: impl AsRef<str>) -> String {
        let (output, errors, is_success) = self.try_sh(&script);
        assert!(is_success, "{}: {errors}", script.as_ref());
        output
    }

    /// The error of a script that must fail, and print nothing.
    #[track_caller]
    pub fn fails(&self, script: impl AsRef<str>) -> String {
        let (output, errors, is_success) = self.try_sh(&script);
        assert!(!is_success && output.is_empty(), "{}: {output}", script.as_ref());
        errors
    }

    /// Leaves the invitation in NAME.txt.
    pub fn invite(&self, name: &str) {
        self.sh(format!("pqwg-broker invite broker {name} > {name}.txt"));
    }

    pub fn join(&self, name: &str) {
        self.invite(name);
        let said = self.sh(format!("pqwg-broker join {name} < {name}.txt"));
        assert_eq!(said, format!("joined as {name}"));
    }

    #[track_caller]
    pub fn key(&self, device: &str, peer: &str) -> String {
        let (key, errors, _) = self.try_sh(format!("pqwg-broker key {device} {peer}"));
        assert!(key.len() == 44 && errors.is_empty() && !key.starts_with("KeyRefused"), "{errors}");
        key
    }

    /// Why a device is refused.
    #[track_caller]
    pub fn refusal(&self, device: &str, peer: &str) -> String {
        let (key, errors, is_success) = self.try_sh(format!("pqwg-broker key {device} {peer}"));
        assert!(is_success && key.len() == 44 && key.starts_with("KeyRefused++"), "{errors}");
        errors
    }

    pub fn standing(&self, name: &str) -> String {
        self.sh(format!("pqwg-broker list broker | awk '$1 == \"{name}\" {{ print $2 }}'"))
    }

    pub fn log(&self) -> String {
        self.sh("pqwg-broker log broker")
    }

    /// Whether any file in a folder has these bytes.
    pub fn holds(&self, folder: &str, bytes: &[u8]) -> bool {
        let files = fs::read_dir(self.path(folder)).unwrap();
        let mut contents = files.filter_map(|file| fs::read(file.unwrap().path()).ok());
        contents.any(|content| content.windows(bytes.len()).any(|window| window == bytes))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.kill();
    }
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn assert_has(text: String, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
