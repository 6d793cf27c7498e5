package pqwg.app

import android.content.pm.PackageManager
import android.net.VpnService
import android.os.ParcelFileDescriptor
import android.system.OsConstants
import pqwg.NetworkSettings
import pqwg.PqwgException
import pqwg.ProfileSink
import pqwg.Tunnel
import pqwg.TunnelStatus

/**
 * Android's VPN interface, and the tunnel that serves it. The interface is closed only once another has taken
 * its place, or by [close]. So while no tunnel runs, packets are lost rather than sent in the clear.
 */
class Connection(private val service: VpnService) {
    /** What cannot change without a new interface. */
    private data class Shape(val id: String, val settings: NetworkSettings, val bypass: Set<String>)

    private var shape: Shape? = null
    private var device: ParcelFileDescriptor? = null
    private var tunnel: Tunnel? = null

    /** The tunnel whose interface is up. */
    val id: String? get() = shape?.id

    fun apply(record: Record, plan: Plan): Unit = record.effective().use { config ->
        // First, so that what takes access away holds even if Android refuses the new interface.
        if (record.id == id) unlessStopped { it.change(config) }
        val wanted = Shape(record.id, plan.settings, record.bypass)
        if (wanted != shape) {
            val next = establish(record, plan)
            close()
            device = next
            shape = wanted
        }
        if (tunnel == null) {
            val options = options().copy(profiles = Keeper(service.app, record.id))
            tunnel = Tunnel.overDescriptor(checkNotNull(device).fd, config, Outside(service.app), options)
        }
    }

    /** Null if no tunnel runs. */
    fun status(): TunnelStatus? = unlessStopped { it.status() }

    fun networkChanged() {
        unlessStopped { it.networkChanged() }
    }

    fun close() {
        stopTunnel()
        device?.close()
        device = null
        shape = null
    }

    private fun <T> unlessStopped(call: (Tunnel) -> T): T? = try {
        tunnel?.let(call)
    } catch (error: PqwgException) {
        if (error !is PqwgException.Stopped && error !is PqwgException.Internal) throw error
        stopTunnel()
        null
    }

    private fun stopTunnel() {
        tunnel?.use { it.stop() }
        tunnel = null
    }

    private fun establish(record: Record, plan: Plan): ParcelFileDescriptor {
        val settings = plan.settings
        val builder = service.Builder()
            .setSession(record.name)
            .setConfigureIntent(openApp(service))
            .setMtu(settings.mtu.toInt())
            // It is then metered only if the network under it is.
            .setMetered(false)
        settings.addresses.forEach { builder.addAddress(it.address, it.length.toInt()) }
        settings.routes.forEach { builder.addRoute(it.address, it.length.toInt()) }
        plan.dnsServers.forEach(builder::addDnsServer)
        if (plan.dnsServers.isNotEmpty()) settings.searchDomains.forEach(builder::addSearchDomain)
        // Android blocks a family that the VPN does not mention, which is right only for a full tunnel.
        if (!plan.overview.isFullTunnel) builder.allowFamily(OsConstants.AF_INET).allowFamily(OsConstants.AF_INET6)
        for (name in record.bypass) {
            try {
                builder.addDisallowedApplication(name)
            } catch (_: PackageManager.NameNotFoundException) {
                service.app.log.write("$name bypasses the tunnel, but is not installed")
            }
        }
        return builder.establish() ?: throw SecurityException(service.getString(R.string.vpn_refused))
    }

    private class Keeper(private val app: App, private val id: String) : ProfileSink {
        override fun keep(profile: ByteArray): Unit = app.tunnels.edit(id) { withProfile(profile) }
    }
}
