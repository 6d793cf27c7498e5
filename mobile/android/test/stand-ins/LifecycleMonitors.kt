// Robolectric calls these parts of androidx.test, which is not on Maven Central. No test here needs them to act.
@file:Suppress("UNUSED_PARAMETER")

package androidx.test.internal.runner.lifecycle

import androidx.test.runner.lifecycle.ActivityLifecycleMonitor
import androidx.test.runner.lifecycle.ApplicationLifecycleMonitor
import androidx.test.runner.lifecycle.ApplicationStage
import androidx.test.runner.lifecycle.Stage

class ActivityLifecycleMonitorImpl : ActivityLifecycleMonitor {
    fun signalLifecycleChange(stage: Stage?, activity: android.app.Activity?) = Unit
}

class ApplicationLifecycleMonitorImpl : ApplicationLifecycleMonitor {
    fun signalLifecycleChange(application: android.app.Application?, stage: ApplicationStage?) = Unit
}
