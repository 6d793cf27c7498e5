package pqwg.app

import pqwg.TunnelConfig
import java.util.Base64

/** All that is stored of one tunnel. */
data class Record(
    val id: String,
    val name: String,
    /** Absent until the invitation has been used. */
    val config: String? = null,
    val invitation: String? = null,
    /** Absent if it is in the config. */
    val privateKey: String? = null,
    /** In Base64. */
    val profile: String? = null,
    val isAgreed: Boolean = false,
    /** Empty for none, and absent for the config's own. */
    val exit: String? = null,
    /** The packages that bypass the tunnel. */
    val bypass: Set<String> = emptySet(),
) {
    /** The config with its profile and its exit applied. */
    fun effective(): TunnelConfig = TunnelConfig(config.orEmpty(), privateKey).use {
        it.following(profile?.let(Base64.getDecoder()::decode), exit)
    }

    fun withProfile(bytes: ByteArray): Record = copy(profile = Base64.getEncoder().encodeToString(bytes))

    /** Without the secrets. */
    override fun toString(): String = name
}
