package pqwg.test

import android.Manifest
import android.app.Activity
import android.app.Notification
import android.app.NotificationManager
import android.content.ClipData
import android.content.ClipboardManager
import android.content.Intent
import android.graphics.Bitmap
import android.graphics.ImageFormat
import android.hardware.camera2.CameraCharacteristics
import android.hardware.camera2.CameraManager
import android.net.Uri
import android.os.Looper
import android.util.Size
import android.view.Surface
import android.view.SurfaceHolder
import android.view.SurfaceView
import android.view.View
import android.view.ViewGroup
import android.widget.Switch
import android.widget.TextView
import org.junit.After
import org.junit.Assert.assertTrue
import org.junit.Before
import org.junit.runner.RunWith
import org.robolectric.Robolectric
import org.robolectric.RobolectricTestRunner
import org.robolectric.RuntimeEnvironment
import org.robolectric.android.controller.ActivityController
import org.robolectric.android.controller.ServiceController
import org.robolectric.annotation.Config
import org.robolectric.annotation.ConscryptMode
import org.robolectric.annotation.GraphicsMode
import org.robolectric.shadow.api.Shadow
import org.robolectric.shadows.ShadowActivity
import org.robolectric.shadows.ShadowApplication
import org.robolectric.shadows.ShadowCameraCharacteristics
import org.robolectric.shadows.ShadowCameraManager
import org.robolectric.shadows.ShadowLooper
import org.robolectric.shadows.ShadowNotificationManager
import org.robolectric.shadows.ShadowService
import org.robolectric.shadows.ShadowSurfaceView
import org.robolectric.shadows.ShadowVpnService
import org.robolectric.shadows.StreamConfigurationMapBuilder
import org.robolectric.util.ReflectionHelpers
import pqwg.app.App
import pqwg.app.TunnelService
import pqwg.app.Tunnels
import pqwg.app.screens.TunnelsActivity
import pqwg.app.system
import java.io.ByteArrayOutputStream
import java.io.File
import java.security.Security
import java.time.Duration

/** Plays Android and the user: it starts what the app asks for, reads the screen and taps on it. */
@RunWith(RobolectricTestRunner::class)
@Config(
    sdk = [35],
    // Tall, so that every row is in view.
    qualifiers = "w360dp-h2000dp-mdpi",
    shadows = [ShadowBuilder::class, ShadowProtector::class, ShadowFrames::class],
)
@ConscryptMode(ConscryptMode.Mode.OFF)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
abstract class PhoneTest {
    protected val app get() = RuntimeEnvironment.getApplication() as App
    protected val shadowApp get() = Shadow.extract<ShadowApplication>(app)
    protected val state get() = app.tunnels.state
    protected val screen: Activity get() = screens.last().get()
    protected var service: ServiceController<TunnelService>? = null

    /** What the app has asked other apps, or Android, to show. */
    protected val requests = mutableListOf<Intent>()
    private val screens = mutableListOf<ActivityController<out Activity>>()
    private var starts = 0

    @Before
    fun boot() {
        Lab.wire()
        Security.addProvider(Keystore)
        ShadowBuilder.established.clear()
        ShadowVpnService.setPrepareResult(null)
        shadowApp.grantPermissions(Manifest.permission.POST_NOTIFICATIONS)
    }

    @After
    fun shutDown() {
        closeScreens()
        service?.destroy()
        service = null
        await("the tunnel is gone") { state.running == null }
    }

    /** Only the files and the keystore are left. */
    protected fun kill() {
        shutDown()
        ReflectionHelpers.setField(app, "tunnels\$delegate", lazy { Tunnels(app) })
    }

    protected fun closeScreens() {
        screens.lastOrNull()?.pause()?.stop()
        screens.forEach { it.destroy() }
        screens.clear()
    }

    protected fun launch(intent: Intent = Intent(app, TunnelsActivity::class.java)) {
        val name = app.packageManager.resolveActivity(intent, 0)!!.activityInfo.name
        screens.lastOrNull()?.pause()?.stop()
        screens += Robolectric.buildActivity(Class.forName(name).asSubclass(Activity::class.java), intent).setup()
    }

    protected fun deliver(intent: Intent?) {
        val running = service ?: Robolectric.buildService(TunnelService::class.java).create()
        service = running
        running.get().onStartCommand(intent, 0, ++starts)
    }

    protected fun await(what: String, condition: () -> Boolean) = try {
        eventually(what) {
            step()
            condition()
        }
    } catch (late: AssertionError) {
        throw AssertionError("${late.message}\n${words()}\n${app.log.lines().joinToString("\n")}", late)
    }

    protected fun step() {
        Shadow.extract<ShadowLooper>(Looper.getMainLooper()).idleFor(Duration.ofMillis(50))
        if (service?.let { Shadow.extract<ShadowService>(it.get()).isStoppedBySelf } == true) {
            service?.destroy()
            service = null
        }
        generateSequence { shadowApp.nextStartedService }.forEach(::deliver)
        if (screens.isNotEmpty() && screen.isFinishing) {
            screens.removeAt(screens.lastIndex).pause().stop().destroy()
            screens.lastOrNull()?.restart()?.resume()
        }
        generateSequence { shadowApp.nextStartedActivity }.forEach {
            if (it.component?.packageName == app.packageName) launch(it) else requests += it
        }
    }

    protected fun views(root: View = screen.window.decorView): List<View> = when {
        root.visibility != View.VISIBLE -> emptyList()
        root is ViewGroup -> listOf(root) + (0..<root.childCount).flatMap { views(root.getChildAt(it)) }
        else -> listOf(root)
    }

    protected fun words() = if (screens.isEmpty()) {
        emptyList()
    } else {
        views().filterIsInstance<TextView>().map {
            "${it.text}"
        }
    }

    protected fun see(part: String) = await("the screen says \"$part\"") { words().any { part in it } }

    protected fun tap(label: String) {
        await("the screen offers \"$label\"") { label in words() }
        val text = views().last { it is TextView && "${it.text}" == label }
        assertTrue(generateSequence(text) { it.parent as? View }.first { it.isClickable }.performClick())
        step()
    }

    protected fun flip() {
        await("there is a switch") { views().any { it is Switch } }
        views().single { it is Switch }.performClick()
    }

    protected fun answer(action: String, result: Int, data: Intent? = null) {
        await("the app asks for $action") { requests.any { it.action == action } }
        val request = requests.single { it.action == action }.also(requests::remove)
        Shadow.extract<ShadowActivity>(screen).receiveResult(request, result, data)
    }

    protected fun paste(text: String) {
        closeScreens()
        launch()
        app.system<ClipboardManager>().setPrimaryClip(ClipData.newPlainText(null, text))
        tap("Paste")
    }

    protected fun openFile(bytes: ByteArray) {
        closeScreens()
        launch()
        val file = File(app.cacheDir, "chosen").apply { writeBytes(bytes) }
        tap("Open a file")
        answer(Intent.ACTION_OPEN_DOCUMENT, Activity.RESULT_OK, Intent().setData(Uri.fromFile(file)))
    }

    protected fun png(picture: Picture): ByteArray {
        val bitmap = Bitmap.createBitmap(picture.pixels, picture.side, picture.side, Bitmap.Config.ARGB_8888)
        return ByteArrayOutputStream().also { bitmap.compress(Bitmap.CompressFormat.PNG, 100, it) }.toByteArray()
    }

    protected fun addCamera() {
        val sizes = StreamConfigurationMapBuilder.newBuilder()
            .addOutputSize(ImageFormat.YUV_420_888, Size(4000, 3000))
            .addOutputSize(ImageFormat.YUV_420_888, Size(ShadowFrames.WIDTH, ShadowFrames.HEIGHT))
        val traits = ShadowCameraCharacteristics.newCameraCharacteristics()
        Shadow.extract<ShadowCameraCharacteristics>(traits).apply {
            set(CameraCharacteristics.LENS_FACING, CameraCharacteristics.LENS_FACING_BACK)
            set(CameraCharacteristics.SENSOR_ORIENTATION, 90)
            set(CameraCharacteristics.SCALER_STREAM_CONFIGURATION_MAP, sizes.build())
        }
        Shadow.extract<ShadowCameraManager>(app.system<CameraManager>()).addCamera("0", traits)
        shadowApp.grantPermissions(Manifest.permission.CAMERA)
    }

    /** Opens the scanner, and gives its preview a surface. */
    protected fun scan(): ShadowFrames {
        launch()
        tap("Scan a code")
        see("Point the camera")
        val fake = Shadow.extract<ShadowSurfaceView>(views().single { it is SurfaceView }).fakeSurfaceHolder
        val holder = object : SurfaceHolder by fake {
            override fun getSurface() = Surface()
        }
        fake.callbacks.single().surfaceChanged(holder, 0, ShadowFrames.WIDTH, ShadowFrames.HEIGHT)
        step()
        return ShadowFrames.latest
    }

    protected fun notification(id: Int): Notification? =
        Shadow.extract<ShadowNotificationManager>(app.system<NotificationManager>()).getNotification(id)

    protected fun Notification?.text() = this?.extras?.getCharSequence(Notification.EXTRA_TEXT)?.toString()
}
