//! The edits that start and finish the rotation of an interface's private key.
//!
//! Each is one atomic replacement of the config. A key file that it names is there before, and one
//! that it no longer names goes only after, so a crash at any point leaves a config that works.

use std::fs;
use std::path::{Path, PathBuf};

use pqwg_config::config::{self, AnyPrivateKey, Key, Line, value};
use pqwg_config::files::folder_of;
use pqwg_config::text::Lines;
use pqwg_proto::PrivateKey;
use zeroize::Zeroizing;

use super::{ConfigFile, Error, NewFiles, Place};

impl ConfigFile {
    /// Makes `new` the post-quantum key, and the present one the previous. If that stands in a key
    /// file, the new one goes in the file `key_file`, from the config's folder.
    pub fn start_rotation(&self, new: &PrivateKey, key_file: &Path) -> Result<(), Error> {
        let mut document = self.document()?;
        let (mut present, mut classical) = (None, Lines::default());
        for (key, text) in document.lines(Place::Interface).only(Key::PrivateKey).iter() {
            let private = match key {
                Key::PrivateKey => value::key(text)?,
                _ => config::read_secret_file(&value::path(text, folder_of(self.path()))?)?,
            };
            let text = Zeroizing::new(text.to_owned());
            match private {
                AnyPrivateKey::PostQuantum(_) => present = Some((key, text)),
                AnyPrivateKey::Classic(_) => classical.put_secret(key, text),
            }
        }

        let (mut lines, mut files) = (Lines::default(), NewFiles::default());
        match present.ok_or(Error::NoKeyToRotate)? {
            (Key::PrivateKey, text) => {
                lines.put_secret(Key::PrivateKey, new.reveal());
                lines.put_secret(Key::PreviousPrivateKey, text);
            }
            (_, path) => {
                let contents = Zeroizing::new([&new.reveal(), "\n"].concat());
                files.create(&folder_of(self.path()).join(key_file), contents.as_bytes())?;
                lines.put_path(Key::PrivateKeyFile, key_file)?;
                lines.put_secret(Key::PreviousPrivateKeyFile, path);
            }
        }
        lines.append(classical);
        document.replace(Place::Interface, Key::PrivateKey, &lines);
        // Once the config may have been replaced, the new key must stay.
        files.keep();
        self.replace(&document.finish())
    }

    /// Takes the previous key out of the config. Returns the file that held it, if one did.
    pub fn finish_rotation(&self) -> Result<Option<PathBuf>, Error> {
        let mut document = self.document()?;
        let lines = document.lines(Place::Interface).only(Key::PreviousPrivateKey);
        let key_file = lines.iter().last().filter(|(key, _)| *key == Key::PreviousPrivateKeyFile);
        let key_file = key_file.map(|(_, text)| value::path(text, folder_of(self.path())));
        document.replace(Place::Interface, Key::PreviousPrivateKey, &Lines::default());
        self.replace(&document.finish())?;
        Ok(key_file.transpose()?)
    }

    /// Whether a config in this one's folder, this one included, has a use for a file. It says yes
    /// when in doubt, since the file may hold the only copy of a key.
    pub fn is_named_in_folder(&self, file: &Path) -> bool {
        let folder = folder_of(self.path());
        let (Ok(entries), Some(name)) = (fs::read_dir(folder), file.file_name()) else {
            return true;
        };
        let is_config = |path: &PathBuf| {
            path.is_file() && path.extension().is_some_and(|it| it.eq_ignore_ascii_case("conf"))
        };
        let names_it = |line: &[u8]| match Line::parse(line) {
            Ok(Line::Blank | Line::Header(_)) => false,
            Ok(Line::Setting(key, text)) if !key.is_command() => {
                value::path(text, folder).is_ok_and(|path| path.file_name() == Some(name))
            }
            // A hook, or a line that we cannot read, may have the name anywhere.
            _ => String::from_utf8_lossy(line).contains(&*name.to_string_lossy()),
        };
        entries.flatten().map(|entry| entry.path()).filter(is_config).any(|path| {
            config::read_text(&path)
                .map_or(true, |text| text.split(|&byte| byte == b'\n').any(names_it))
        })
    }
}
