//! The cryptography that every HTTP client needs.

/// Must come before a client is built. It is ring, since rustls's usual provider needs CMake.
pub fn install() {
    // It fails only if a provider is installed already.
    #[expect(deprecated, reason = "rustls would have us use its other provider")]
    rustls::crypto::ring::default_provider().install_default().ok();
}
