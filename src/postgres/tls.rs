//! TLS for PostgreSQL, with the meanings that libpq gives to `sslmode`.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Error, Result, refuse};

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    /// Without it, the connection is encrypted but the server's identity is not checked.
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
}

/// `root_certificates` is a PEM file. By default the system's are trusted.
pub fn connector(sslmode: &str, root_certificates: Option<&str>) -> Result<(SslMode, MakeRustlsConnect)> {
    let (mode, checks_chain) = match sslmode {
        "disable" => (SslMode::Disable, false),
        "prefer" => (SslMode::Prefer, false),
        "require" => (SslMode::Require, root_certificates.is_some()),
        "verify-ca" | "verify-full" => (SslMode::Require, true),
        other => refuse!("sslmode must be disable, prefer, require, verify-ca or verify-full, not `{other}`"),
    };
    let failed = |error: &dyn std::fmt::Display| Error::Failed(format!("TLS cannot be set up: {error}"));
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let chain = checks_chain.then(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match root_certificates.filter(|path| *path != "system") {
            Some(path) => CertificateDer::pem_file_iter(path)
                .map_err(|error| Error::Invalid(format!("sslrootcert {path}: {error}")))?
                .flatten()
                .collect(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone())
            .build()
            .map_err(|error| failed(&error))
    });
    let verifier =
        Verifier { provider: provider.clone(), chain: chain.transpose()?, checks_name: sslmode == "verify-full" };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| failed(&error))?;
    Ok((
        mode,
        MakeRustlsConnect::new(
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth(),
        ),
    ))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.chain.as_ref().map(|chain| chain.verify_server_cert(certificate, intermediates, name, ocsp, now)) {
            // The name is checked last, so the chain was good.
            Some(Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })))
                if !self.checks_name =>
            {
                Ok(ServerCertVerified::assertion())
            }
            Some(result) => result,
            None => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
