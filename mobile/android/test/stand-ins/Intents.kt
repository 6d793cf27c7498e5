// Robolectric calls these parts of androidx.test, which is not on Maven Central. No test here needs them to act.
@file:Suppress("UNUSED_PARAMETER")

package androidx.test.runner.intent

interface IntentMonitor

object IntentMonitorRegistry {
    @JvmStatic
    fun registerInstance(monitor: IntentMonitor?) = Unit
}

object IntentStubberRegistry {
    @JvmStatic
    fun isLoaded() = false
}
