package pqwg.test

import com.google.zxing.BinaryBitmap
import com.google.zxing.DecodeHintType
import com.google.zxing.RGBLuminanceSource
import com.google.zxing.common.HybridBinarizer
import com.google.zxing.qrcode.QRCodeReader
import com.google.zxing.qrcode.decoder.ErrorCorrectionLevel
import com.google.zxing.qrcode.encoder.Encoder
import org.junit.Assert.assertEquals
import org.junit.Assert.assertTrue
import org.junit.Test
import pqwg.QrImport
import java.io.File

class QrTest {
    @Test
    fun theCodesThatTheServerShowsGiveItsConfigBack() {
        val pqwg = "PQWG_CONFIG_DIR=/run/qr \"\$PQWG\""
        shell("mkdir /run/qr; $pqwg init qr --endpoint vpn.example.com")
        val screen = shell("$pqwg peer add qr phone --qr -o /run/phone.conf")
        val config = File("/run/phone.conf").readText()

        val codes = Picture.allOn(screen)
        val progress = QrImport().use { import -> codes.reversed().map { import.add(scan(it)) } }
        assertEquals(List(codes.size - 1) { null } + config, progress.map { it.config })
        assertTrue(codes.all { it.modules <= 80 })

        val whole = Encoder.encode(config, ErrorCorrectionLevel.L).version
        println("${config.length} bytes: one code of version $whole, ${whole.dimensionForVersion} modules wide")
        println("or codes of ${codes.map { it.modules - 8 }} modules")
    }

    private fun scan(code: Picture): String {
        val image = BinaryBitmap(HybridBinarizer(RGBLuminanceSource(code.side, code.side, code.pixels)))
        return QRCodeReader().decode(image, mapOf(DecodeHintType.PURE_BARCODE to true)).text
    }
}
