//! A running tunnel.

use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;
use pqwg_tunnel::parts::Event;
use pqwg_tunnel::{Builder, PacketSender};

use crate::config::treat_addresses_as_names;
use crate::error::guard;
use crate::following::{self, Keeper, with_latest_profile};
use crate::{
    PacketSink, Platform, PqwgError, ProfileSink, TunnelConfig, TunnelStatus, entropy, platform,
    sys,
};

/// How to start a tunnel. It has no `Debug`, since the entropy is a secret.
#[derive(Default, uniffi::Record)]
pub struct TunnelOptions {
    /// Rekeys every five minutes, where the peer allows it and the config has no `RekeyAfter`.
    #[uniffi(default = false)]
    pub low_power: bool,
    /// Random bytes, as from a hardware keystore, to mix with the system's.
    #[uniffi(default = None)]
    pub entropy: Option<Vec<u8>>,
    /// The root certificates, in DER, for a `wss` fallback.
    #[uniffi(default = None)]
    pub tls_roots: Option<Vec<Vec<u8>>>,
    /// Passes IPv4 endpoints to `resolve` too, which on iOS translates them for NAT64.
    #[uniffi(default = false)]
    pub resolve_addresses: bool,
    /// Takes each new profile, if the config follows a server.
    #[uniffi(default = None)]
    pub profiles: Option<Arc<dyn ProfileSink>>,
}

/// A tunnel on threads of its own. Any thread may call it.
#[derive(uniffi::Object)]
pub struct Tunnel {
    running: Arc<Mutex<Option<Running>>>,
    /// Outside the lock, so that packets never wait for another call.
    sender: Option<PacketSender>,
}

pub(crate) struct Running {
    pub(crate) tunnel: pqwg_tunnel::Tunnel,
    pub(crate) wanted: Wanted,
    pub(crate) keeper: Keeper,
}

#[derive(Clone)]
pub(crate) struct Wanted {
    pub(crate) config: Arc<TunnelConfig>,
    low_power: bool,
    is_asleep: bool,
    resolve_addresses: bool,
}

#[uniffi::export]
impl Tunnel {
    /// Starts on a copy of a TUN descriptor, and makes both non-blocking. The app closes its own.
    #[uniffi::constructor]
    pub fn over_descriptor(
        descriptor: i32,
        config: Arc<TunnelConfig>,
        platform: Arc<dyn Platform>,
        options: TunnelOptions,
    ) -> Result<Self, PqwgError> {
        guard(|| {
            let device = sys::duplicate(descriptor).map_err(|error| {
                PqwgError::unavailable(format!("cannot use the descriptor: {error}"))
            })?;
            Self::start(pqwg_tunnel::Tunnel::over_fd(device), None, config, platform, options)
        })
    }

    /// Starts without a descriptor: packets leave by `send`, and arrive at `sink`.
    #[uniffi::constructor]
    pub fn over_packets(
        sink: Arc<dyn PacketSink>,
        config: Arc<TunnelConfig>,
        platform: Arc<dyn Platform>,
        options: TunnelOptions,
    ) -> Result<Self, PqwgError> {
        guard(|| {
            let (builder, sender) =
                pqwg_tunnel::Tunnel::over_packets(move |batch| platform::deliver(&*sink, batch));
            Self::start(builder, Some(sender), config, platform, options)
        })
    }

    /// Sends IP packets, and returns the ICMP errors that they earned. Treat those as packets that
    /// have arrived. It never waits for the network, and drops the packets once the tunnel has stopped.
    pub fn send(&self, packets: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, PqwgError> {
        guard(|| match &self.sender {
            Some(sender) => Ok(sender.send(packets)),
            None => Err(PqwgError::Misuse { reason: "this tunnel reads a descriptor".into() }),
        })
    }

    /// Takes another config, wholly or not at all. Unchanged peers keep their sessions.
    /// A profile that the tunnel already has stays, unless the config's is newer.
    pub fn change(&self, config: Arc<TunnelConfig>) -> Result<(), PqwgError> {
        self.with(|running| {
            let former = running.wanted.config.clone();
            let config = with_latest_profile(config, &former);
            let is_new = config.own != former.own || config.profile != former.profile;
            running.update(|wanted| wanted.config = config)?;
            if is_new {
                running.keeper.start_anew();
            }
            Ok(())
        })
    }

    /// Turns the low-power mode on or off.
    pub fn set_low_power(&self, low_power: bool) -> Result<(), PqwgError> {
        self.with(|running| running.update(|wanted| wanted.low_power = low_power))
    }

    /// Says that the phone is on another network. Connected peers learn our new address at once.
    pub fn network_changed(&self) -> Result<(), PqwgError> {
        self.with(|running| {
            running.tunnel.network_changed();
            Ok(())
        })
    }

    /// Stops keepalives until `wake`. Packets still pass.
    pub fn sleep(&self) -> Result<(), PqwgError> {
        self.with(|running| running.update(|wanted| wanted.is_asleep = true))
    }

    /// Runs the timers that fell due, resumes keepalives, and takes the network to have changed.
    pub fn wake(&self) -> Result<(), PqwgError> {
        self.with(|running| {
            running.tunnel.network_changed();
            running.update(|wanted| wanted.is_asleep = false)
        })
    }

    /// Takes a snapshot.
    pub fn status(&self) -> Result<TunnelStatus, PqwgError> {
        self.with(|running| Ok(running.tunnel.status()?.into()))
    }

    /// Says goodbye to the peers, and closes every socket. It may be called again.
    pub fn stop(&self) -> Result<(), PqwgError> {
        guard(|| {
            refuse_in_callback()?;
            // Outside the lock: this releases the app's objects, whose destructors may call us.
            let running = self.running.lock().take();
            drop(running);
            Ok(())
        })
    }
}

impl Tunnel {
    fn start(
        builder: Builder,
        sender: Option<PacketSender>,
        config: Arc<TunnelConfig>,
        platform: Arc<dyn Platform>,
        options: TunnelOptions,
    ) -> Result<Self, PqwgError> {
        let resolver = platform.clone();
        let (keeper, letters) = Keeper::new();
        let mut builder = builder
            .post(keeper.letterbox())
            .threads(NonZeroUsize::MIN)
            .protect(move |socket| platform::protect(&*platform, socket))
            .look_up(move |host| platform::resolve(&*resolver, host));
        if let Some(extra) = options.entropy {
            let stream = entropy::Stream::new(extra)?;
            builder = builder.entropy(move || stream.draw());
        }
        if let Some(roots) = options.tls_roots {
            builder = builder.tls_roots(roots);
        }
        let wanted = Wanted {
            config,
            low_power: options.low_power,
            is_asleep: false,
            resolve_addresses: options.resolve_addresses,
        };
        let mut running = Running { tunnel: builder.start()?, wanted, keeper };
        running.update(|_| ())?;
        let running = Arc::new(Mutex::new(Some(running)));
        following::spawn(Arc::downgrade(&running), letters, options.profiles)?;
        Ok(Self { running, sender })
    }

    fn with<T>(
        &self,
        action: impl FnOnce(&mut Running) -> Result<T, PqwgError>,
    ) -> Result<T, PqwgError> {
        guard(|| {
            refuse_in_callback()?;
            action(self.running.lock().as_mut().ok_or(PqwgError::Stopped)?)
        })
    }
}

impl Running {
    pub(crate) fn update(&mut self, edit: impl FnOnce(&mut Wanted)) -> Result<(), PqwgError> {
        let mut wanted = self.wanted.clone();
        edit(&mut wanted);
        let mut request = wanted.config.to_request(wanted.low_power, wanted.is_asleep)?;
        if wanted.resolve_addresses {
            treat_addresses_as_names(&mut request);
        }
        self.tunnel.apply(request)?;
        self.tunnel.notify(Event::Mtu(wanted.config.mtu()));
        self.wanted = wanted;
        Ok(())
    }
}

impl Drop for Tunnel {
    /// Swift may release the last reference within a callback, whose thread cannot wait for itself.
    fn drop(&mut self) {
        let running = self.running.clone();
        let stop = move || {
            let taken = running.lock().take();
            drop(taken);
        };
        if platform::is_in_callback() {
            let _ = std::thread::Builder::new().spawn(stop);
        } else {
            stop();
        }
    }
}

fn refuse_in_callback() -> Result<(), PqwgError> {
    if platform::is_in_callback() {
        let reason = "a callback must not wait for the tunnel; call it from another thread".into();
        return Err(PqwgError::Misuse { reason });
    }
    Ok(())
}
