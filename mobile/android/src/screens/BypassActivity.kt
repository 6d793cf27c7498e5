package pqwg.app.screens

import android.content.Intent
import android.graphics.drawable.Drawable
import android.os.Bundle
import pqwg.app.R
import pqwg.app.State
import pqwg.app.app
import java.text.Collator
import kotlin.concurrent.thread

/** Chooses the apps that bypass a tunnel. */
class BypassActivity : Page() {
    private class Installed(val name: String, val label: String, val icon: Lazy<Drawable>)

    private var installed: List<Installed>? = null

    /** Saved on leaving, since each change needs a new interface. */
    private var chosen: Set<String>? = null

    override fun onCreate(saved: Bundle?) {
        super.onCreate(saved)
        name(getString(R.string.bypass))
        thread(name = "apps") {
            val launchers = Intent(Intent.ACTION_MAIN).addCategory(Intent.CATEGORY_LAUNCHER)
            val found = packageManager.queryIntentActivities(launchers, 0)
                .map { it.activityInfo.applicationInfo }
                .distinctBy { it.packageName }
                .filter { it.packageName != packageName }
                .map {
                    Installed(it.packageName, "${it.loadLabel(packageManager)}", lazy { it.loadIcon(packageManager) })
                }
                .sortedWith(compareBy(Collator.getInstance()) { it.label })
            runOnUiThread {
                installed = found
                refresh()
            }
        }
    }

    override fun onPause() {
        chosen?.let { app.tunnels.edit(id) { copy(bypass = it) } }
        super.onPause()
    }

    override fun MutableList<Item>.describe(state: State) {
        val stored = state.entries[id]?.record?.bypass ?: return finish()
        val apps = installed.orEmpty()
        val now = chosen ?: stored.intersect(apps.map { it.name }.toSet())
        add(note(R.string.bypass_note))
        apps.mapTo(this) {
            Item.Row(it.label, picture = it.icon::value, control = Control.Tick(it.name in now)) {
                chosen = if (it.name in now) now - it.name else now + it.name
                refresh()
            }
        }
    }
}
