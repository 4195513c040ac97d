//! The HTTP client of downloads and object stores. Proxies and trusted roots are the environment's.

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, io};

use reqwest::Client;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use rustls::{ClientConfig, RootCertStore};

/// What to add to an error that mentions a certificate.
pub(crate) const CERTIFICATE_ADVICE: &str = "to trust a server that the system's certificates do \
    not cover, set SSL_CERT_FILE to a PEM file of its authority";

/// A client for one scheme and host. `read` is how long it waits for a reply's next bytes.
pub(crate) fn client(
    scheme: &str,
    host: &str,
    connect: Duration,
    read: Duration,
) -> io::Result<Client> {
    let mut client = Client::builder()
        .tls_backend_preconfigured(tls_config().map_err(io::Error::other)?)
        .https_only(scheme == "https")
        .user_agent(concat!("rowmap/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(connect)
        .read_timeout(read);
    // A proxy would resolve a loopback address to itself, and not to this machine.
    let is_loopback = matches!(host, "localhost" | "127.0.0.1" | "[::1]");
    // reqwest's own `*` matches names, but no numeric address.
    let exempt = env::var("NO_PROXY").or_else(|_| env::var("no_proxy"));
    if is_loopback || exempt.is_ok_and(|it| it.trim() == "*") {
        client = client.no_proxy();
    }
    client.build().map_err(io::Error::other)
}

/// TLS with the system's roots. reqwest's own would need a provider set for the whole process, and
/// on macOS would ignore `SSL_CERT_FILE`.
fn tls_config() -> Result<ClientConfig, rustls::Error> {
    #[allow(deprecated, reason = "ring builds quickly, and needs no C toolchain but cc")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let are_chosen = ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|it| env::var_os(it).is_some());
    // Many container images have no roots.
    if roots.is_empty() && !are_chosen {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// The pause that a reply asks for, which it gives in seconds or as a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().map(Duration::from_secs).ok().or_else(until)
}
