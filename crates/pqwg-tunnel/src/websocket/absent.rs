//! Stands in for the WebSocket transport in a build without it.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pqwg_config::{ProxyChoice, WebSocketUrl};
use pqwg_proto::{DataPlane, Fingerprint, WebSocketId};

use crate::control::WebSocketNews;
use crate::data::Inlet;
use crate::parts::Privileged;

pub(crate) struct WebSockets;

#[derive(Default)]
pub(crate) struct Mailboxes(());

/// It cannot be dialled.
pub struct WebSocketCall(());

#[allow(missing_docs, reason = "the real one documents each")]
impl WebSocketCall {
    pub fn dial(_: crate::Builder, _: &WebSocketUrl, _: &ProxyChoice) -> io::Result<Self> {
        refuse_if(true).map(Self)
    }

    pub fn send(&mut self, _: &[u8]) -> io::Result<()> {
        refuse_if(true)
    }

    pub fn receive(&mut self, _: Duration) -> io::Result<Option<Vec<u8>>> {
        refuse_if(true).map(|()| None)
    }
}

fn refuse_if(is_wanted: bool) -> io::Result<()> {
    if is_wanted {
        Err(io::Error::other("this build lacks the feature `websocket`"))
    } else {
        Ok(())
    }
}

impl WebSockets {
    pub(crate) fn new(_: Inlet, _: Arc<dyn Privileged>, _: impl Fn(WebSocketNews)) -> Self {
        Self
    }

    pub(crate) fn address(&self) -> Option<SocketAddr> {
        None
    }

    pub(crate) fn stop_listening(&mut self) {}

    pub(crate) fn listen(&mut self, _: SocketAddr, _: u32) -> io::Result<()> {
        refuse_if(true)
    }

    pub(crate) fn follow_settings(&self, _: bool, _: u32) {}

    pub(crate) fn set_proxy(&self, _: &ProxyChoice) {}

    pub(crate) fn hang_up(&self) {}

    pub(crate) fn set_urls(&mut self, _: Fingerprint, urls: &[&WebSocketUrl]) -> io::Result<()> {
        refuse_if(!urls.is_empty())
    }

    pub(crate) fn hand_over(&mut self, _: Fingerprint, _: Fingerprint) {}

    pub(crate) fn id(&self, _: Fingerprint, _: &WebSocketUrl) -> Option<WebSocketId> {
        None
    }

    pub(crate) fn failure(&self, _: Fingerprint) -> Option<String> {
        None
    }

    pub(crate) fn note_dial(&mut self, _: Fingerprint, _: WebSocketId, _: &Option<String>) -> bool {
        false
    }

    pub(crate) fn sweep(&self, _: &BTreeSet<WebSocketId>) {}
}

/// No WebSocket gets an id, so these are never called.
impl Mailboxes {
    pub(crate) fn room(&self, _: WebSocketId) -> usize {
        usize::MAX
    }

    pub(crate) fn send(&self, _: &DataPlane, _: WebSocketId, _: &[u8], _: usize) {}

    pub(crate) fn send_urgent(&self, _: &DataPlane, _: WebSocketId, _: Vec<u8>) {}
}
