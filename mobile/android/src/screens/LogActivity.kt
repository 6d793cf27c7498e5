package pqwg.app.screens

import android.content.Intent
import pqwg.app.R
import pqwg.app.State
import pqwg.app.app

/** The log, with its latest line first. */
class LogActivity : Page() {
    override fun MutableList<Item>.describe(state: State) {
        val lines = app.log.lines()
        name(getString(R.string.log))
        if (lines.isEmpty()) {
            add(note(R.string.log_empty))
            return
        }
        add(action(R.string.share, isMain = false, ::share))
        add(note(R.string.log_note))
        lines.asReversed().mapTo(this, Item::LogLine)
    }

    private fun share() {
        val text = app.log.lines().joinToString("\n")
        val send = Intent(Intent.ACTION_SEND).setType("text/plain").putExtra(Intent.EXTRA_TEXT, text)
        startActivity(Intent.createChooser(send, null))
    }
}
