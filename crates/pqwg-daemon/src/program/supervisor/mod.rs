//! The process that keeps the privileges. It runs on one thread, but for reads and lookups that block.

mod account;
mod errands;
mod grants;
mod process;
mod relay;
mod reply;
mod state_file;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use log::Level;
use pqwg_config::{History, Request};
use pqwg_host::Lookups;
use pqwg_log::Limiter;
use pqwg_tunnel::parts::{self, Event, InProcess, Parts};
use tokio::io::AsyncReadExt;
use tokio::net::unix::OwnedReadHalf;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;
use zeroize::Zeroizing;

pub(super) use self::account::Account;
use self::errands::Running;
pub use self::grants::{Grants, Proposal};
pub(super) use self::process::WorkerFailure;
use self::process::{EXIT_PATIENCE, WorkerProcess};
use self::reply::Forged;
#[cfg(feature = "testing")]
pub use self::reply::StatusCheck;
use self::state_file::StateFile;
use super::channel::{self, Order, Report, Start, Ticket};
use super::confinement::{Confinement, Safeguard};
use super::keeper::{Keeper, Place};
use super::post::{self, Pieces};
use super::socket::ControlSocket;
use super::{Error, logger};
use crate::sys;

/// Orders that may wait for a worker that does not read.
const MAX_ORDERS: usize = 64;

/// A captured worker must not fill the disk. An honest one logs in bursts, so the window is long.
const LOG_WINDOW: Duration = Duration::from_secs(100);
const LOG_LINES: u32 = 10_000;
/// All peers may connect and leave at once, and none of those lines may be lost.
const LOG_LINES_PER_PEER: u32 = 4;
const LOG_BYTES_PER_PEER: usize = 384;

/// What the daemon starts from.
pub(super) struct Launch {
    pub(super) place: Place,
    pub(super) lookups: Lookups,
    pub(super) parts: Parts,
    pub(super) account: Account,
    /// The first request, from `--config`.
    pub(super) request: Option<Request>,
    pub(super) socket: ControlSocket,
    pub(super) state_path: Option<PathBuf>,
}

struct Supervisor {
    orders: mpsc::Sender<(Order, Vec<OwnedFd>)>,
    /// A status that is still being passed on keeps the grants of its time.
    grants: RefCell<Rc<Grants>>,
    /// Held while the worker applies a request or takes a status, so that the grants match.
    turn: Mutex<()>,
    proposal: RefCell<Option<Proposal>>,
    privileged: InProcess,
    keeper: Keeper,
    running: RefCell<BTreeMap<Ticket, Rc<Running>>>,
    /// Copies of the worker's sockets, which are marked but never read, and of those that a proposal has opened.
    sockets: RefCell<Vec<UdpSocket>>,
    proposed_sockets: Cell<Option<Vec<UdpSocket>>>,
    offload: bool,
    /// Lines for each status, known once the worker is ready.
    confinement: OnceCell<String>,
    log_limiter: RefCell<Limiter>,
    ready: Notify,
    forgery: Notify,
}

/// Starts the worker, and serves until either of the two ends.
pub(super) fn run(launch: Launch, on_ready: impl FnOnce() -> io::Result<()>) -> Result<(), Error> {
    let runtime = parts::runtime()?;
    let result = LocalSet::new().block_on(&runtime, supervise(launch, on_ready));
    // A name lookup cannot be cancelled, and must not hold up the end.
    runtime.shutdown_background();
    result
}

async fn supervise(launch: Launch, on_ready: impl FnOnce() -> io::Result<()>) -> Result<(), Error> {
    let Launch { mut place, lookups, mut parts, account, request, mut socket, state_path } = launch;
    let (mut state_file, history) = StateFile::open(state_path);
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut worker, channel) = WorkerProcess::spawn().map_err(WorkerFailure::Start)?;
    let restores = sys::Restores::open();
    sys::drop_privileges()?;
    pqwg_log::start();

    let ((reports, channel), (orders, unsent)) = (channel.into_split(), mpsc::channel(MAX_ORDERS));
    let (receipts, confirmer) = process::pair()?;
    spawn_local(process::write_orders(channel, receipts, unsent));
    let keepers_orders = parking_lot::Mutex::new(orders.clone());
    // A worker that does not read holds up only the keeper's threads, which alone call this.
    place.post = Box::new(move |reply| {
        // The pieces of two replies must not mix.
        let orders = keepers_orders.lock();
        for piece in post::cut_reply(&reply) {
            let _ = orders.blocking_send((Order::Reply(piece), vec![]));
        }
    });
    let (supervisor, watch) =
        (Rc::new(Supervisor::new(orders, &parts, lookups, place)?), parts.watch.take());
    supervisor.start_worker(parts, &account, history, confirmer).await;
    if let Some(watch) = watch {
        let supervisor = supervisor.clone();
        spawn_local(async move { watch.follow(|event| supervisor.notify(event)).await });
    }
    if let Some(restores) = restores {
        let supervisor = supervisor.clone();
        spawn_local(async move {
            while restores.next().await {
                log::info!("this machine was restored or cloned, so all sessions are renewed");
                supervisor.notify(Event::Restored).await;
            }
        });
    }

    let serve = async {
        supervisor.ready.notified().await;
        if let Some(request) = request {
            relay::apply(&supervisor, request).await?;
        }
        // Whoever started us sees what the start had to say.
        pqwg_log::flush();
        // It outlives the worker, so that whoever finds nobody listening can have the device and the port.
        spawn_local(relay::accept_clients(socket.publish()?, supervisor.clone()));
        on_ready()?;
        socket.removed().await;
        Ok::<_, Error>("the control socket is gone")
    };
    let is_stopping = Cell::new(false);
    let serve_and_stop = async {
        let reason = tokio::select! {
            _ = interrupt.recv() => "interrupted",
            _ = terminate.recv() => "terminated",
            reason = serve => reason?,
        };
        log::info!("stopping: {reason}");
        is_stopping.set(true);
        tokio::select! {
            () = sleep(EXIT_PATIENCE) => {}
            () = async { supervisor.order(Order::Stop, vec![]).await; std::future::pending().await } => {}
        }
        // A long request may be in the way. The stop was asked for, so it is no failure.
        log::warn!("{}", WorkerFailure::Stuck);
        Ok(())
    };
    let listen = async {
        supervisor.take_reports(reports, &account, &mut state_file).await?;
        worker.wait().await
    };
    let result = tokio::select! {
        biased;
        () = supervisor.forgery.notified() => Err(WorkerFailure::from(Forged).into()),
        result = listen => result.map_err(Error::from),
        result = serve_and_stop => result,
    };
    if result.is_ok() && !is_stopping.get() {
        log::info!("stopping: the interface is gone");
    }
    drop((supervisor.sockets.take(), supervisor.proposed_sockets.take()));
    worker.kill().await;
    state_file.close().await;
    result
}

impl Supervisor {
    fn new(
        orders: mpsc::Sender<(Order, Vec<OwnedFd>)>,
        parts: &Parts,
        lookups: Lookups,
        place: Place,
    ) -> io::Result<Self> {
        let supervisor = Self {
            orders,
            grants: RefCell::default(),
            turn: Mutex::default(),
            proposal: RefCell::default(),
            privileged: InProcess::with_lookup(move |name| lookups.look_up(name)),
            keeper: Keeper::new(place),
            running: RefCell::default(),
            sockets: RefCell::default(),
            proposed_sockets: Cell::default(),
            offload: parts.options.offload,
            confinement: OnceCell::new(),
            log_limiter: RefCell::new(Limiter::with_rate(
                LOG_LINES,
                LOG_WINDOW,
                "the worker logs too much, so its lines are left out for up to 100s",
            )),
            ready: Notify::new(),
            forgery: Notify::new(),
        };
        supervisor.use_sockets(errands::copies(&parts.sockets)?);
        Ok(supervisor)
    }

    /// The room stays when peers go, since their last lines are still on their way.
    fn make_room_in_log(&self) {
        let peers = self.grants.borrow().peer_count();
        self.log_limiter.borrow_mut().raise_to(LOG_LINES + LOG_LINES_PER_PEER * peers as u32);
        pqwg_log::make_room(LOG_BYTES_PER_PEER * peers);
    }

    /// If the worker is gone, its reports say so.
    async fn order(&self, order: Order, descriptors: Vec<OwnedFd>) {
        let _ = self.orders.send((order, descriptors)).await;
    }

    async fn notify(&self, event: Event) {
        self.order(Order::Notify(event), vec![]).await;
    }

    async fn start_worker(
        &self,
        parts: Parts,
        account: &Account,
        history: History,
        confirmer: OwnedFd,
    ) {
        for piece in history.to_string().as_bytes().chunks(channel::MAX_PIECE) {
            self.order(Order::History(piece.into()), vec![]).await;
        }
        let start = Start {
            log: log::max_level(),
            ids: account.ids,
            queues: parts.queues.len(),
            framing: parts.framing,
            options: parts.options,
        };
        let sockets = parts.sockets.into_iter().map(OwnedFd::from);
        let descriptors = parts.queues.into_iter().chain(sockets).chain([confirmer]);
        self.order(Order::Start(start), descriptors.collect()).await;
    }

    /// Returns when the worker closes the channel. A plain read discards any descriptors that it sends.
    async fn take_reports(
        self: &Rc<Self>,
        mut reports: OwnedReadHalf,
        account: &Account,
        state_file: &mut StateFile,
    ) -> Result<(), WorkerFailure> {
        let mut pieces = Pieces::default();
        // No buffer stands before it, so that no copy of an exported key stays behind.
        while let Ok(header) = reports.read_u16_le().await {
            let mut message = Zeroizing::new(vec![0; channel::message_len(header.to_le_bytes())?]);
            if reports.read_exact(&mut message).await.is_err() {
                break;
            }
            match Report::decode(&message)? {
                Report::Ready(missing) => {
                    let user = account.is_shared().then_some(Safeguard::User);
                    let missing = user.into_iter().chain(missing).collect();
                    let confinement = Confinement { user: account.name.clone(), missing };
                    self.confinement.set(confinement.status_lines()).or(Err(channel::Malformed))?;
                    if !confinement.missing.is_empty() {
                        log::warn!("the worker runs {confinement}");
                    }
                    self.ready.notify_one();
                }
                Report::Log(..) if !self.log_limiter.borrow_mut().allow() => {}
                Report::Log(Level::Error, text) => logger::fatal(&text),
                Report::Log(level, text) => log::log!(level, "{text}"),
                Report::Ask(ticket) => self.answer(ticket, None).await,
                Report::Export(ticket, key) => self.answer(ticket, Some(key)).await,
                Report::History(piece) => {
                    state_file.take(&piece)?;
                    if piece.is_empty()
                        && self.grants.borrow().has_next_key(self.proposal.borrow().as_ref())
                    {
                        self.keeper.look_for_next_keys();
                    }
                }
                // An honest worker leaves so few letters with the keeper that none is turned away.
                Report::Letter(piece) => {
                    _ = pieces.letter(&piece)?.map(|it| self.keeper.deliver(it))
                }
                Report::Forbidden(call) => return Err(WorkerFailure::Forbidden(Some(call))),
            }
        }
        Ok(())
    }
}
