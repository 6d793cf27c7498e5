package pqwg.app.screens

import android.app.NotificationManager
import android.content.ClipboardManager
import android.content.Intent
import android.os.Bundle
import android.provider.Settings
import android.view.View
import pqwg.app.Entry
import pqwg.app.Offer
import pqwg.app.OfferReader
import pqwg.app.R
import pqwg.app.State
import pqwg.app.Tone
import pqwg.app.app
import pqwg.app.brief
import pqwg.app.headline
import pqwg.app.system
import kotlin.concurrent.thread

/** The tunnels, and the ways to add one. */
class TunnelsActivity : SwitchPage() {
    override fun onCreate(saved: Bundle?) {
        super.onCreate(saved)
        requireViewById<View>(R.id.back).visibility = View.GONE
        name(getString(R.string.app_name))
    }

    override fun MutableList<Item>.describe(state: State) {
        if (state.entries.isEmpty() && state.unreadable.isEmpty()) {
            val detail = getString(R.string.welcome_detail)
            add(Item.Row(getString(R.string.welcome), detail, R.drawable.shield_on, tone = Tone.GOOD, isBanner = true))
        } else {
            add(heading(R.string.tunnels))
        }
        state.entries.values.sortedBy { it.record.name.lowercase() }.mapTo(this) { row(state, it) }
        for ((id, why) in state.unreadable) {
            val remove = { askToRemove(id, getString(R.string.this_tunnel)) }
            add(link(R.string.unreadable, getString(why), R.drawable.warning, remove))
        }
        add(heading(R.string.add_tunnel))
        add(link(R.string.scan, null, R.drawable.scan) { startActivity(intentFor(ScanActivity::class.java, "")) })
        add(link(R.string.paste, getString(R.string.paste_detail), R.drawable.paste, ::paste))
        add(link(R.string.open_file, getString(R.string.open_file_detail), R.drawable.file, ::chooseFile))
        if (state.running != null && !system<NotificationManager>().areNotificationsEnabled()) {
            add(heading(R.string.more))
            val detail = getString(R.string.notifications_off_detail)
            add(link(R.string.notifications_off, detail, R.drawable.warning, ::openNotificationSettings))
        }
    }

    override fun onActivityResult(request: Int, result: Int, data: Intent?) {
        super.onActivityResult(request, result, data)
        val file = data?.data?.takeIf { request == FILE && result == RESULT_OK } ?: return
        thread(name = "file") {
            val offer = OfferReader(this).file(file)
            runOnUiThread { present(offer) }
        }
    }

    private fun row(state: State, entry: Entry): Item {
        val record = entry.record
        val headline = headline(state, entry)
        val page = if (record.isAgreed) TunnelActivity::class.java else AddActivity::class.java
        val control = if (record.isAgreed) toggle(state, record) else null
        return Item.Row(record.name, brief(headline), headline.icon, tone = headline.tone, control = control) {
            startActivity(intentFor(page, record.id))
        }
    }

    private fun paste() {
        val text = system<ClipboardManager>().primaryClip?.takeIf { it.itemCount > 0 }?.getItemAt(0)?.text
        if (text.isNullOrBlank()) return present(Offer.Unusable(getString(R.string.clipboard_empty)))
        present(OfferReader(this).text(text.toString()))
    }

    private fun chooseFile(): Unit = startActivityForResult(
        Intent(Intent.ACTION_OPEN_DOCUMENT).addCategory(Intent.CATEGORY_OPENABLE).setType("*/*"),
        FILE,
    )

    private fun openNotificationSettings(): Unit = startActivity(
        Intent(Settings.ACTION_APP_NOTIFICATION_SETTINGS).putExtra(Settings.EXTRA_APP_PACKAGE, packageName),
    )

    private companion object {
        const val FILE = 2
    }
}
