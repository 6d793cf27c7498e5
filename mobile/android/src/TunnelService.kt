package pqwg.app

import android.content.Context
import android.content.Intent
import android.net.ConnectivityManager
import android.net.LinkAddress
import android.net.LinkProperties
import android.net.Network
import android.net.NetworkCapabilities
import android.net.NetworkRequest
import android.net.VpnService

/** Runs one tunnel at a time. Apart from Android's calls, its methods run on the app's worker. */
class TunnelService : VpnService() {
    /** The network under the VPN. */
    @Volatile
    var network: Network? = null
        private set

    private val connection = Connection(this)
    private val notices by lazy { Notices(this) }
    private val poller = Runnable(::poll)
    private var latestStart = 0

    private val watcher = object : ConnectivityManager.NetworkCallback() {
        private var addresses: List<LinkAddress>? = null

        override fun onAvailable(available: Network) {
            addresses = null
            moveTo(available)
        }

        override fun onLinkPropertiesChanged(changed: Network, link: LinkProperties) {
            if (addresses != null && addresses != link.linkAddresses) moveTo(changed)
            addresses = link.linkAddresses
        }

        override fun onLost(lost: Network) {
            if (lost == network) moveTo(null)
        }
    }

    override fun onCreate() {
        val connectivity = system<ConnectivityManager>()
        network = connectivity.activeNetwork
        app.tunnels.service = this
        // A request leaves VPNs out unless it asks for them, so this follows the best network but ours.
        val request = NetworkRequest.Builder().addCapability(NetworkCapabilities.NET_CAPABILITY_INTERNET).build()
        connectivity.registerBestMatchingNetworkCallback(request, watcher, app.worker)
    }

    /** Always-on sends an intent that names no tunnel, and a restart after a kill sends none at all. */
    override fun onStartCommand(intent: Intent?, flags: Int, startId: Int): Int {
        app.worker.post { latestStart = startId }
        if (intent?.action == STOP) {
            app.worker.post(::end)
            return START_NOT_STICKY
        }
        val id = intent?.getStringExtra(ID)
        try {
            startForeground(Notices.STATE, notices.starting())
            app.worker.post { begin(id) }
        } catch (refused: RuntimeException) {
            // The consent to a VPN, on which the right to run in the foreground rests, was withdrawn.
            app.worker.post { giveUp(id, Failure(R.string.failed, reasonOf(refused))) }
        }
        return START_STICKY
    }

    override fun onRevoke() {
        app.worker.post {
            val id = connection.id
            connection.close()
            giveUp(id, Failure(R.string.revoked, getString(R.string.revoked_detail)))
        }
    }

    override fun onDestroy() {
        system<ConnectivityManager>().unregisterNetworkCallback(watcher)
        app.tunnels.service = null
        app.worker.post(::disconnect)
    }

    fun pollNow() {
        app.worker.post(poller)
    }

    /** Says whether it worked. */
    fun connect(entry: Entry): Boolean {
        val id = entry.record.id
        val wasRunning = id == connection.id
        try {
            connection.apply(entry.record, checkNotNull(entry.plan))
            app.tunnels.fail(id, null)
            return true
        } catch (error: Exception) {
            val failure = Failure(if (wasRunning) R.string.not_applied else R.string.failed, reasonOf(error))
            if (id == connection.id) app.tunnels.fail(id, failure) else giveUp(id, failure)
            return false
        } finally {
            report()
        }
    }

    /** Android keeps the service alive for as long as its interface is up. */
    fun end() {
        disconnect()
        stopForeground(STOP_FOREGROUND_REMOVE)
        stopSelf(latestStart)
    }

    private fun begin(named: String?) {
        app.tunnels.load()
        val state = app.tunnels.state
        val id = named ?: connection.id ?: state.last
        val entry = state.entries[id]?.takeIf { it.record.isAgreed }
            ?: return giveUp(id, Failure(R.string.failed, getString(state.unreadable[id] ?: R.string.nothing_to_start)))
        notices.reset()
        connect(entry)
        connection.id?.let(app.tunnels::rememberAsLast)
    }

    /** A tunnel that is already on stays on. */
    private fun giveUp(id: String?, failure: Failure) {
        id?.let { app.tunnels.fail(it, failure) }
        notices.failed(failure)
        if (connection.id == null) end()
    }

    private fun disconnect() {
        connection.close()
        app.worker.removeCallbacks(poller)
        app.tunnels.update { copy(running = null) }
    }

    private fun moveTo(next: Network?) {
        network = next
        app.log.write(if (next == null) "the network is gone" else "on network $next")
        if (next != null) connection.networkChanged()
        report()
    }

    /** A tunnel that has died starts again. */
    private fun poll() {
        val entry = app.tunnels.state.entries[connection.id] ?: return
        if (connection.status() == null) connect(entry) else report()
    }

    /** The handler's clock stops while the phone sleeps, so polling wakes nothing. */
    private fun report() {
        val now = Running(connection.id ?: return, connection.status(), network != null)
        app.tunnels.update { copy(running = now) }
        notices.show(app.tunnels.state)
        app.worker.removeCallbacks(poller)
        app.worker.postDelayed(poller, if (app.tunnels.isWatched) 1000 else 5000)
    }

    companion object {
        private const val ID = "id"
        private const val STOP = "stop"

        /** Only once [VpnService.prepare] has given null. */
        fun start(context: Context, id: String) {
            context.startForegroundService(Intent(context, TunnelService::class.java).putExtra(ID, id))
        }

        fun stopIntent(context: Context): Intent = Intent(context, TunnelService::class.java).setAction(STOP)
    }
}
