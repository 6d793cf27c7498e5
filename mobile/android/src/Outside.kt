package pqwg.app

import pqwg.Platform
import pqwg.PlatformException
import pqwg.TunnelOptions
import java.net.InetAddress
import java.security.KeyStore

/** Keeps the library's sockets and lookups out of our own VPN, if that is on. */
class Outside(private val app: App) : Platform {
    override fun protect(socket: Int): Boolean = app.tunnels.service?.protect(socket) ?: true

    override fun resolve(host: String): List<String> {
        val found = when (val service = app.tunnels.service) {
            null -> InetAddress.getAllByName(host)
            else -> (service.network ?: throw PlatformException.Failed("there is no network")).getAllByName(host)
        }
        return found.mapNotNull { it.hostAddress }
    }
}

/** As in other apps, authorities that the user has installed are not trusted. */
private val systemRoots: List<ByteArray> by lazy {
    val roots = KeyStore.getInstance("AndroidCAStore").apply { load(null) }
    roots.aliases().toList().filter { it.startsWith("system:") }.mapNotNull { roots.getCertificate(it)?.encoded }
}

fun options(): TunnelOptions = TunnelOptions(lowPower = true, tlsRoots = systemRoots)
