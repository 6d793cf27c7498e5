package pqwg.app

import android.security.keystore.KeyGenParameterSpec
import android.security.keystore.KeyProperties
import java.security.KeyStore
import java.security.KeyStoreException
import javax.crypto.Cipher
import javax.crypto.KeyGenerator
import javax.crypto.SecretKey
import javax.crypto.spec.GCMParameterSpec
import javax.crypto.spec.SecretKeySpec

/**
 * Encrypts under a key that never leaves Android's keystore. That is slow for large inputs, so it only wraps
 * a fresh key, which encrypts the data.
 */
object Vault {
    private const val PROVIDER = "AndroidKeyStore"
    private const val ALIAS = "tunnels"
    private const val TRANSFORMATION = "AES/GCM/NoPadding"
    private const val NONCE_LEN = 12
    private const val TAG_LEN = 16
    private const val KEY_LEN = 32
    private const val WRAPPED_LEN = NONCE_LEN + KEY_LEN + TAG_LEN

    fun seal(plain: ByteArray): ByteArray {
        val key = KeyGenerator.getInstance("AES").apply { init(KEY_LEN * 8) }.generateKey()
        return encrypt(wrappingKey() ?: makeWrappingKey(), key.encoded) + encrypt(key, plain)
    }

    fun open(sealed: ByteArray): ByteArray {
        val wrapping = wrappingKey() ?: throw KeyStoreException("the keystore has no key for this app")
        val key = SecretKeySpec(decrypt(wrapping, sealed.copyOfRange(0, WRAPPED_LEN)), "AES")
        return decrypt(key, sealed.copyOfRange(WRAPPED_LEN, sealed.size))
    }

    /** The keystore refuses a nonce of ours, so the cipher chooses it. */
    private fun encrypt(key: SecretKey, plain: ByteArray): ByteArray = Cipher.getInstance(TRANSFORMATION).run {
        init(Cipher.ENCRYPT_MODE, key)
        iv + doFinal(plain)
    }

    private fun decrypt(key: SecretKey, sealed: ByteArray): ByteArray = Cipher.getInstance(TRANSFORMATION).run {
        init(Cipher.DECRYPT_MODE, key, GCMParameterSpec(TAG_LEN * 8, sealed, 0, NONCE_LEN))
        doFinal(sealed, NONCE_LEN, sealed.size - NONCE_LEN)
    }

    private fun wrappingKey(): SecretKey? =
        KeyStore.getInstance(PROVIDER).apply { load(null) }.getKey(ALIAS, null) as SecretKey?

    /** It asks for no unlocked screen, since an always-on tunnel must restart in a pocket. */
    private fun makeWrappingKey(): SecretKey {
        val spec = KeyGenParameterSpec.Builder(ALIAS, KeyProperties.PURPOSE_ENCRYPT or KeyProperties.PURPOSE_DECRYPT)
            .setKeySize(KEY_LEN * 8)
            .setBlockModes(KeyProperties.BLOCK_MODE_GCM)
            .setEncryptionPaddings(KeyProperties.ENCRYPTION_PADDING_NONE)
            .build()
        return KeyGenerator.getInstance(KeyProperties.KEY_ALGORITHM_AES, PROVIDER).apply { init(spec) }.generateKey()
    }
}
