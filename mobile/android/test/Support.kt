package pqwg.test

import com.sun.jna.Library
import com.sun.jna.Native
import org.junit.Assert.assertTrue
import pqwg.PacketSink
import pqwg.Platform
import pqwg.generatePrivateKey
import pqwg.publicKey
import java.util.concurrent.LinkedBlockingQueue
import java.util.concurrent.TimeUnit
import java.util.concurrent.atomic.AtomicInteger

const val PATIENCE_MS = 60_000

interface Libc : Library {
    fun open(path: String, flags: Int): Int
    fun close(descriptor: Int): Int
    fun ioctl(descriptor: Int, request: Long, argument: ByteArray): Int
    fun setns(descriptor: Int, kind: Int): Int
    fun setsockopt(socket: Int, level: Int, name: Int, value: IntArray, length: Int): Int
}

val libc: Libc = Native.load("c", Libc::class.java)

class Keys {
    val secret = generatePrivateKey(ByteArray(0))
    val public = publicKey(secret)
}

/** For a tunnel that no VPN covers. */
object NoVpn : Platform {
    override fun protect(socket: Int) = true
    override fun resolve(host: String) = emptyList<String>()
}

class Inbox : PacketSink {
    val calls = AtomicInteger()
    private val waiting = LinkedBlockingQueue<ByteArray>()

    override fun deliver(packets: List<ByteArray>) {
        calls.incrementAndGet()
        waiting.addAll(packets)
    }

    fun take(): ByteArray = checkNotNull(waiting.poll(PATIENCE_MS.toLong(), TimeUnit.MILLISECONDS))
}

/** A UDP packet of 1,280 bytes from the phone to the discard port of the server, without a UDP checksum. */
fun packet(): ByteArray {
    val ip = listOf(0x45, 0, 5, 0, 0, 0, 0, 0, 64, 17, 0x61, 0xd9, 10, 9, 0, 2, 10, 9, 0, 1)
    return (ip + listOf(0, 9, 0, 9, 4, 0xec, 0, 0)).map(Int::toByte).toByteArray().copyOf(1280)
}

fun eventually(what: String, condition: () -> Boolean) {
    val deadline = System.nanoTime() + PATIENCE_MS * 1_000_000L
    while (!condition()) {
        assertTrue("timed out until $what", System.nanoTime() < deadline)
        Thread.sleep(10)
    }
}

fun shell(script: String): String {
    val process = ProcessBuilder("sh", "-ec", script).redirectError(ProcessBuilder.Redirect.INHERIT).start()
    process.outputStream.close()
    val output = process.inputStream.use { it.readBytes().decodeToString() }
    assertTrue("failed: $script", process.waitFor() == 0)
    return output
}
