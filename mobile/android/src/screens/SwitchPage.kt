package pqwg.app.screens

import android.content.Intent
import android.content.pm.PackageManager
import android.net.VpnService
import android.os.Build
import android.os.Bundle
import pqwg.app.Failure
import pqwg.app.R
import pqwg.app.Record
import pqwg.app.State
import pqwg.app.TunnelService
import pqwg.app.app

/** A page that can switch a tunnel on, for which Android may first ask the user. */
abstract class SwitchPage : Page() {
    private var asking: String? = null

    override fun onCreate(saved: Bundle?) {
        super.onCreate(saved)
        asking = saved?.getString(ASKING)
    }

    override fun onSaveInstanceState(saved: Bundle) {
        super.onSaveInstanceState(saved)
        saved.putString(ASKING, asking)
    }

    override fun onActivityResult(request: Int, result: Int, data: Intent?) {
        val id = asking?.takeIf { request == CONSENT } ?: return
        asking = null
        if (result == RESULT_OK) return start(id)
        app.tunnels.fail(id, Failure(R.string.failed, getString(R.string.vpn_refused)))
    }

    protected fun toggle(state: State, record: Record): Control =
        Control.Toggle(record.name, state.running?.id == record.id) { isOn ->
            if (isOn) switchOn(record.id) else startService(TunnelService.stopIntent(this))
        }

    protected fun switchOn(id: String) {
        val question = VpnService.prepare(this) ?: return start(id)
        asking = id
        startActivityForResult(question, CONSENT)
    }

    private fun start(id: String) {
        TunnelService.start(this, id)
        val mayAsk = Build.VERSION.SDK_INT >= 33 && !shouldShowRequestPermissionRationale(NOTIFICATIONS)
        if (mayAsk && checkSelfPermission(NOTIFICATIONS) != PackageManager.PERMISSION_GRANTED) {
            requestPermissions(arrayOf(NOTIFICATIONS), 0)
        }
    }

    private companion object {
        const val ASKING = "asking"
        const val CONSENT = 1
        const val NOTIFICATIONS = "android.permission.POST_NOTIFICATIONS"
    }
}
