// Robolectric calls these parts of androidx.test, which is not on Maven Central. No test here needs them to act.
@file:Suppress("UNUSED_PARAMETER")

package androidx.test.internal.runner.intent

class IntentMonitorImpl : androidx.test.runner.intent.IntentMonitor {
    fun signalIntent(intent: android.content.Intent?) = Unit
}
