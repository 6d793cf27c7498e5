//! How the daemon puts a profile in force: as `pqwg reload` would, through its own control socket.

use pqwg_config::config::{Config, Key};
use pqwg_config::text::Lines;
use pqwg_config::{Request, Status, files};
use pqwg_control::Client;
use pqwg_edit::{ConfigFile, Turn};
use pqwg_host::Host;
use pqwg_profile::{Held, Home, HomeError};
use pqwg_proto::Reply;

use super::Place;

const NO_CONFIG: &str = "the interface has no config file";

impl Home for &Place {
    fn post(&mut self, reply: Reply) {
        (self.post)(reply);
    }

    fn request(&mut self, request: Request) -> Result<(), HomeError> {
        Ok(Client::connect(&self.name)?.apply(&request)?)
    }

    fn status(&mut self) -> Result<Status, HomeError> {
        Ok(Client::connect(&self.name)?.status(false)?)
    }

    fn store(&mut self, held: &Held) -> Result<(), HomeError> {
        let path = Held::path(&self.path().ok_or(NO_CONFIG)?);
        files::write_whole(&path, &held.to_bytes()).map_err(|it| format!("{it}: {}", it.1).into())
    }

    /// The config is read again, since a command may have changed it while we waited for the turn.
    fn apply(&mut self, _: &Config, held: &Held) -> Result<(), HomeError> {
        let turn = Turn::take_to_apply(&self.path().ok_or(NO_CONFIG)?)?;
        let path = self.path().ok_or(NO_CONFIG)?;
        let own = Config::load_with(&path, self.options.without_profile())?;
        Host::lock(&self.name)?.reload(&own.following(Some(held)), &path)?;
        self.store(held)?;
        if let Err(error) = write_server_key(&turn, &own, held) {
            log::warn!("only the profile has the server's new key: {error}");
        }
        Ok(())
    }
}

/// After a rotation, the config must still connect if its profile is lost.
fn write_server_key(turn: &Turn, own: &Config, held: &Held) -> Result<(), pqwg_edit::Error> {
    let is_retired = |at: &usize| {
        let id = own.peers[*at].public_key.fingerprint();
        id != *held.proven.id && held.retired.iter().any(|it| **it == id)
    };
    let section = own.followed(Some(held)).filter(is_retired);
    let Some((at, key)) = section.zip(held.known_keys().get(&*held.proven.id).copied()) else {
        return Ok(());
    };
    let (mut file, mut line) = (ConfigFile::read(turn)?, Lines::default());
    line.put(Key::PublicKey, key);
    file.amend(|document, _| {
        document.replace(pqwg_edit::Place::Peer(at), Key::PublicKey, &line);
        Ok::<_, pqwg_edit::Error>(())
    })?;
    file.save()
}
