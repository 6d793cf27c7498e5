package pqwg.app

import android.app.Application
import android.content.Context
import android.os.Handler
import android.os.HandlerThread

/** What the screens, the service and the tile share. */
class App : Application() {
    /** The one thread that touches the store and the running tunnel. */
    val worker: Handler = Handler(HandlerThread("tunnels").apply { start() }.looper)
    val log: Log = Log()
    val tunnels: Tunnels by lazy { Tunnels(this) }

    /** On its way to the screen that asks about it. It holds secrets, so it travels in no intent. */
    var offer: Offer? = null
}

val Context.app: App get() = applicationContext as App

inline fun <reified T : Any> Context.system(): T = checkNotNull(getSystemService(T::class.java))
