package pqwg.app

import android.content.Context
import android.graphics.ImageFormat
import android.hardware.camera2.CameraAccessException
import android.hardware.camera2.CameraCaptureSession
import android.hardware.camera2.CameraCharacteristics
import android.hardware.camera2.CameraDevice
import android.hardware.camera2.CameraManager
import android.hardware.camera2.CaptureRequest
import android.hardware.camera2.params.OutputConfiguration
import android.hardware.camera2.params.SessionConfiguration
import android.media.Image
import android.media.ImageReader
import android.os.Handler
import android.os.HandlerThread
import android.util.Size
import android.view.Surface

/** The camera on the back, or else any. */
class Lens(val id: String, val size: Size, val orientation: Int) {
    companion object {
        fun find(context: Context): Lens? = try {
            val manager = context.system<CameraManager>()
            manager.cameraIdList.map { it to manager.getCameraCharacteristics(it) }
                .sortedBy { it.second[CameraCharacteristics.LENS_FACING] != CameraCharacteristics.LENS_FACING_BACK }
                .firstNotNullOfOrNull { (id, traits) ->
                    sizeOf(traits)?.let { Lens(id, it, traits[CameraCharacteristics.SENSOR_ORIENTATION] ?: 0) }
                }
        } catch (_: CameraAccessException) {
            null
        }

        /** Every camera can give a preview and a YUV stream at once, if neither exceeds the screen or 1080p. */
        private fun sizeOf(traits: CameraCharacteristics): Size? =
            traits[CameraCharacteristics.SCALER_STREAM_CONFIGURATION_MAP]?.getOutputSizes(ImageFormat.YUV_420_888)
                ?.filter { it.width <= 1280 && it.height <= 720 }?.maxByOrNull { it.width * it.height }
    }
}

/** Shows a camera on [preview] until it is closed. [onFrame] runs on a thread of its own; all else on the main one. */
class Camera(
    private val context: Context,
    lens: Lens,
    private val preview: Surface,
    private val onFrame: (Image) -> Unit,
    private val onFailure: () -> Unit,
) {
    private val decoder = Handler(HandlerThread("frames").apply { start() }.looper)
    private val frames = ImageReader.newInstance(lens.size.width, lens.size.height, ImageFormat.YUV_420_888, 2)
    private var device: CameraDevice? = null
    private var isClosed = false

    private val opening = object : CameraDevice.StateCallback() {
        override fun onOpened(opened: CameraDevice) {
            device = opened
            if (isClosed) opened.close() else attempt { configure(opened) }
        }

        override fun onDisconnected(lost: CameraDevice) {
            lost.close()
            fail()
        }

        override fun onError(failed: CameraDevice, error: Int): Unit = onDisconnected(failed)
    }

    private val configuring = object : CameraCaptureSession.StateCallback() {
        override fun onConfigured(session: CameraCaptureSession): Unit = attempt {
            // This template focuses continuously, where the camera can.
            val request: CaptureRequest.Builder = session.device.createCaptureRequest(CameraDevice.TEMPLATE_PREVIEW)
            listOf(preview, frames.surface).forEach(request::addTarget)
            session.setRepeatingRequest(request.build(), null, null)
        }

        override fun onConfigureFailed(session: CameraCaptureSession): Unit = fail()
    }

    init {
        frames.setOnImageAvailableListener({ it.acquireLatestImage()?.use(onFrame) }, decoder)
        attempt { context.system<CameraManager>().openCamera(lens.id, context.mainExecutor, opening) }
    }

    fun close() {
        if (isClosed) return
        isClosed = true
        device?.close()
        // On that thread, since closing frees the frame that it may be reading.
        decoder.post(frames::close)
        decoder.looper.quitSafely()
    }

    private fun configure(device: CameraDevice) {
        val outputs = listOf(preview, frames.surface).map(::OutputConfiguration)
        device.createCaptureSession(
            SessionConfiguration(SessionConfiguration.SESSION_REGULAR, outputs, context.mainExecutor, configuring),
        )
    }

    /** Any call can fail, as another app or a policy may take the camera at any time. */
    private fun attempt(call: () -> Unit) {
        try {
            if (!isClosed) call()
        } catch (_: CameraAccessException) {
            fail()
        } catch (_: RuntimeException) {
            fail()
        }
    }

    private fun fail() {
        if (!isClosed) onFailure()
        close()
    }
}
