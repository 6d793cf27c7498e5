package pqwg.test

import org.junit.Assert.assertArrayEquals
import org.junit.Assert.assertEquals
import org.junit.Assert.assertFalse
import org.junit.Assert.assertThrows
import org.junit.Assert.assertTrue
import org.junit.BeforeClass
import org.junit.Test
import pqwg.Platform
import pqwg.PqwgException
import pqwg.ProblemKind
import pqwg.Tunnel
import pqwg.TunnelConfig
import pqwg.TunnelOptions
import pqwg.test.Lab.atServer
import java.io.File
import java.net.DatagramPacket
import java.net.DatagramSocket
import java.net.InetSocketAddress
import java.net.ServerSocket
import java.net.Socket
import java.nio.file.Files
import kotlin.concurrent.thread
import kotlin.random.Random

/** The bindings alone, with a real daemon as the server. */
class DaemonTest {
    private object Phone : Platform {
        override fun protect(socket: Int) = Lab.protect(socket)
        override fun resolve(host: String) = listOf(mapOf("vpn.test" to "192.0.2.1").getValue(host))
    }

    @Test
    fun connectsMovesDataSurvivesANewNetworkAndLeavesNothing() {
        val before = descriptors()
        val tunnel = config("vpn.test").use { config ->
            val device = establish(config)
            Tunnel.overDescriptor(device, config, Phone, TunnelOptions(entropy = Random.nextBytes(32)))
                .also { libc.close(device) }
        }
        echo(20_000_000)
        val peer = tunnel.status().peers.single()
        assertTrue(peer.hasSession && peer.isPostQuantum && peer.receivedBytes > 20_000_000u)
        assertTrue("/dev/net/tun" in descriptors() && threads().isNotEmpty())

        atServer { DatagramSocket() }.use { server ->
            DatagramSocket(7).use { phone -> changeNetwork(tunnel, server, phone) }
        }
        assertTrue("203.0.113.2:" in shell("ip netns exec server \"\$PQWG\" show vpn"))
        tunnel.sleep()
        tunnel.wake()
        echo(1_000_000)

        tunnel.stop()
        assertThrows(PqwgException.Stopped::class.java) { tunnel.status() }
        tunnel.close()
        eventually("no thread is left") { threads().isEmpty() }
        assertEquals(before, descriptors())
    }

    @Test
    fun batchesSaveCalls() {
        val inbox = Inbox()
        val tunnel = config("vpn.test").use { Tunnel.overPackets(inbox, it, Phone, TunnelOptions()) }
        atServer { DatagramSocket(9) }.use { server ->
            server.soTimeout = PATIENCE_MS
            server.receiveBufferSize = 1 shl 20
            val datagram = DatagramPacket(ByteArray(2000), 2000)
            repeat(100) {
                assertTrue(tunnel.send(List(32) { packet() }).isEmpty())
                repeat(32) { server.receive(datagram) }
                repeat(32) { server.send(datagram) }
                repeat(32) { assertEquals(1280, inbox.take().size) }
            }
        }
        tunnel.use { it.stop() }
        println("3200 packets left in 100 calls, and 3200 arrived in ${inbox.calls}")
    }

    @Test
    fun anExceptionInACallbackBecomesAReason() {
        config("other.test").use { Tunnel.overPackets(Inbox(), it, Phone, TunnelOptions()) }.use { tunnel ->
            eventually("the lookup fails") { tunnel.status().peers[0].problem?.kind == ProblemKind.UNRESOLVED }
            val reason = tunnel.status().peers[0].problem!!.reason
            assertTrue(reason, "NoSuchElementException" in reason && "DaemonTest" !in reason)
        }
    }

    /** The phone sends no packet, so only the tunnel can tell the server where it has gone. */
    private fun changeNetwork(tunnel: Tunnel, server: DatagramSocket, phone: DatagramSocket) {
        phone.soTimeout = 10
        fun isReachable(): Boolean {
            server.send(DatagramPacket(ByteArray(1), 1, InetSocketAddress("10.9.0.2", 7)))
            return runCatching { phone.receive(DatagramPacket(ByteArray(1), 1)) }.isSuccess
        }
        // Lets the probes that follow the last packet end.
        Thread.sleep(2000)
        eventually("the server reaches the phone", ::isReachable)
        Lab.moveToCell()
        eventually("what was on its way has come") { !isReachable() }
        repeat(20) { assertFalse(isReachable()) }
        val start = System.nanoTime()
        tunnel.networkChanged()
        eventually("the server reaches the phone", ::isReachable)
        val milliseconds = (System.nanoTime() - start) / 1_000_000
        println("traffic resumed $milliseconds ms after the change of network")
        assertTrue("it took the keepalive, which follows a packet after 10 s", milliseconds < 5000)
    }

    private fun echo(size: Int) = atServer { ServerSocket(0) }.use { listener ->
        val data = Random(size).nextBytes(size)
        val server = thread { listener.accept().use { it.getInputStream().copyTo(it.getOutputStream()) } }
        Socket().use { socket ->
            socket.connect(InetSocketAddress("10.9.0.1", listener.localPort), PATIENCE_MS)
            socket.soTimeout = PATIENCE_MS
            thread {
                socket.getOutputStream().write(data)
                socket.shutdownOutput()
            }
            assertArrayEquals(data, socket.getInputStream().readBytes())
        }
        server.join()
    }

    private fun establish(config: TunnelConfig): Int = config.networkSettings().run {
        Lab.establish(
            mtu.toInt(),
            addresses.map {
                "${it.address}/${it.length}"
            },
            routes.map { "${it.address}/${it.length}" },
        )
    }

    private fun config(host: String) = TunnelConfig(
        "[Interface]\nAddress = 10.9.0.2/24\n" +
            "[Peer]\nPublicKey = ${serverKeys.public}\nEndpoint = $host:51820\nAllowedIPs = 0.0.0.0/0\n",
        phoneKeys.secret,
    )

    /** The JVM opens jars and random devices as it goes. */
    private fun descriptors() = File("/proc/self/fd").listFiles()!!
        .mapNotNull { runCatching { Files.readSymbolicLink(it.toPath()).toString() }.getOrNull() }
        .filterNot { it.endsWith(".jar") || it.endsWith("random") }
        .sorted()

    private fun threads() = File("/proc/self/task").listFiles()!!
        .mapNotNull { runCatching { it.resolve("comm").readText() }.getOrNull() }
        .filter { it.startsWith("pqwg") }

    companion object {
        private val phoneKeys = Keys()
        private val serverKeys = Keys()

        @BeforeClass
        @JvmStatic
        fun startServer() {
            Lab.wire()
            File("/run/vpn.conf").writeText(
                "[Interface]\nPrivateKey = ${serverKeys.secret}\nAddress = 10.9.0.1/24\nListenPort = 51820\n" +
                    "[Peer]\nPublicKey = ${phoneKeys.public}\nAllowedIPs = 10.9.0.2\n",
            )
            shell("chmod 600 /run/vpn.conf")
            shell("ip netns exec server \"\$PQWG\" up /run/vpn.conf >&2")
            // The JVM keeps a socket of its own from its first use of one.
            ServerSocket(0).close()
            DatagramSocket().close()
        }
    }
}
