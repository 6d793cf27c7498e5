package pqwg.app

import android.net.VpnService
import android.service.quicksettings.Tile
import android.service.quicksettings.TileService

/** Switches the latest tunnel from the quick settings. */
class QuickTile : TileService() {
    private val watcher = Runnable { show() }

    override fun onStartListening(): Unit = app.tunnels.watch(watcher)

    override fun onStopListening(): Unit = app.tunnels.unwatch(watcher)

    override fun onDestroy() {
        app.tunnels.unwatch(watcher)
        super.onDestroy()
    }

    override fun onClick() {
        if (isLocked) unlockAndRun(::toggle) else toggle()
    }

    /** On the worker, and so after the store has been read, if this tap started the process. */
    private fun toggle() {
        val tunnels = app.tunnels
        app.worker.post {
            val last = tunnels.state.last?.takeIf { it in tunnels.state.entries }
            when {
                tunnels.state.running != null -> tunnels.service?.end()
                last != null && VpnService.prepare(this) == null -> TunnelService.start(this, last)
                else -> mainExecutor.execute { show(getString(R.string.open_app_first)) }
            }
        }
    }

    private fun show(hint: String? = null) {
        val tile = qsTile ?: return
        val state = app.tunnels.state
        val entry = state.entries[state.running?.id ?: state.last]
        tile.label = entry?.record?.name ?: getString(R.string.app_name)
        tile.subtitle = hint ?: entry?.let { headline(state, it).title }
        tile.state = if (state.running == null) Tile.STATE_INACTIVE else Tile.STATE_ACTIVE
        tile.updateTile()
    }
}
