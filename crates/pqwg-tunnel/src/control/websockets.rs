//! Joins the WebSocket transport to the settings and to the core.

use std::net::SocketAddr;

use pqwg_config::{FallbackSpec, InterfaceSetup};
use pqwg_proto::{Fingerprint, WebSocketId};

use super::Control;
use crate::{Error, sys};

/// What the transport tells the control task.
#[cfg_attr(not(feature = "websocket"), allow(dead_code))]
pub(crate) enum WebSocketNews {
    /// An attempt to connect has ended.
    Dialled {
        peer: Fingerprint,
        id: WebSocketId,
        failure: Option<String>,
    },
    /// A connection that may have been a peer's path has ended.
    Closed(WebSocketId),
    SweepIsDue,
}

impl Control {
    /// Moves the listener and then does the `rest`. If either fails, the listener moves back.
    pub(super) fn move_websocket_listener(
        &mut self,
        new: &InterfaceSetup,
        rest: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let [from, to] =
            [&self.state.interface, new].map(|it| it.websocket_listen.zip(Some(it.mark())));
        if from == to {
            rest(self)?;
        } else {
            let result = self.listen_for_websockets(to).and_then(|()| rest(self));
            if result.is_err()
                && let Err(error) = self.listen_for_websockets(from)
            {
                self.state.interface.websocket_listen = None;
                log::warn!("{error}");
            }
            result?;
            if let Some(address) = self.websockets.address() {
                log::info!("accepting WebSockets on {address}");
            }
        }
        self.websockets.follow_settings(from != to, new.mark());
        self.websockets.set_proxy(&new.http_proxy);
        Ok(())
    }

    fn listen_for_websockets(&mut self, place: Option<(SocketAddr, u32)>) -> Result<(), Error> {
        // First, since the new address may overlap the old.
        self.websockets.stop_listening();
        let Some((address, mark)) = place else { return Ok(()) };
        self.websockets
            .listen(address, mark)
            .map_err(|cause| Error::WebSocketListen { address, cause })
    }

    /// Makes a peer's WebSockets match its fallbacks.
    pub(super) fn set_websockets(&mut self, peer: Fingerprint, fallbacks: &[FallbackSpec]) {
        let urls = fallbacks.iter().filter_map(|fallback| match fallback {
            FallbackSpec::WebSocket(url) => Some(url),
            _ => None,
        });
        if let Err(error) = self.websockets.set_urls(peer, &Vec::from_iter(urls)) {
            log::warn!("peer {peer}: its WebSockets cannot be used: {error}");
        }
    }

    pub(super) fn take_websocket_news(&mut self, news: WebSocketNews) {
        match news {
            WebSocketNews::Dialled { peer, id, failure } => {
                if self.websockets.note_dial(peer, id, &failure)
                    && let Some(failure) = failure
                {
                    self.log_peer(
                        log::Level::Warn,
                        peer,
                        format_args!("no WebSocket to {failure}"),
                    );
                }
            }
            WebSocketNews::Closed(id) => self.device.websocket_closed(sys::now(), id),
            WebSocketNews::SweepIsDue => self.websockets.sweep(&self.device.websockets_in_use()),
        }
    }
}
