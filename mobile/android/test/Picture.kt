package pqwg.test

/** A QR code as `pqwg` draws it on a terminal, where a line of text holds two rows. */
class Picture(lines: List<String>) {
    val modules = lines[0].length
    val side = modules * SCALE
    val pixels = IntArray(side * side) {
        val row = it / side / SCALE
        val dark = if (row % 2 == 0) "█▀" else "█▄"
        if (lines[row / 2][it % side / SCALE] in dark) BLACK else WHITE
    }

    companion object {
        private const val SCALE = 4
        private const val BLACK = 0xff shl 24
        private const val WHITE = -1

        fun allOn(screen: String): List<Picture> {
            val lines = screen.replace(Regex("\u001b\\[[0-9;]*m"), "").lines()
            return split(lines.filter { line -> line.isNotEmpty() && line.all { it in " █▀▄" } })
        }

        private fun split(lines: List<String>): List<Picture> {
            val height = (lines.firstOrNull() ?: return emptyList()).length / 2 + 1
            return listOf(Picture(lines.take(height))) + split(lines.drop(height))
        }
    }
}
