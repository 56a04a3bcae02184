//! TLS for outgoing requests.

use std::sync::Arc;

/// Brings its own provider, so that an embedder's process-wide one is neither needed nor touched.
///
/// With `may_lack_roots`, a machine without certificate authorities gets a config that trusts no
/// server instead of an error, so that plain HTTP still works there.
pub fn client_config(may_lack_roots: bool) -> Result<rustls::ClientConfig, rustls::Error> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let builder = match rustls_platform_verifier::Verifier::new(provider) {
        Ok(system) => builder.dangerous().with_custom_certificate_verifier(Arc::new(system)),
        Err(_) if may_lack_roots => builder.with_root_certificates(rustls::RootCertStore::empty()),
        Err(error) => return Err(error),
    };
    Ok(builder.with_no_client_auth())
}
