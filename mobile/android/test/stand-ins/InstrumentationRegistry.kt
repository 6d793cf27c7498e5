// Robolectric calls these parts of androidx.test, which is not on Maven Central. No test here needs them to act.
@file:Suppress("UNUSED_PARAMETER")

package androidx.test.platform.app

object InstrumentationRegistry {
    @JvmStatic
    fun registerInstance(instrumentation: android.app.Instrumentation?, arguments: android.os.Bundle?) = Unit
}
