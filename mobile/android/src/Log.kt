package pqwg.app

import pqwg.LogSink
import java.time.LocalTime
import java.time.format.DateTimeFormatter

/** The latest lines, in memory only. Nothing goes to Android's log, which bug reports include. */
class Log : LogSink {
    private val lines = ArrayDeque<String>()

    @Synchronized
    override fun write(line: String) {
        if (lines.size == MAX_LINES) lines.removeFirst()
        lines.addLast("${LocalTime.now().format(CLOCK)} ${line.take(MAX_LENGTH)}")
    }

    @Synchronized
    fun lines(): List<String> = lines.toList()

    private companion object {
        // Together they must fit in the intent that shares them.
        const val MAX_LINES = 300
        const val MAX_LENGTH = 300
        val CLOCK: DateTimeFormatter = DateTimeFormatter.ofPattern("HH:mm:ss")
    }
}
