//! A bucket's settings, from its storage options and the environment.

use std::time::Duration;

use object_store::ClientConfigKey;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

use crate::error::{Error, Result};
use crate::storage::options::{StorageOptions, is_secret};
use crate::storage::url::{Root, Scheme};

/// Names in lower case, and their values.
pub(super) type Pairs = Vec<(String, String)>;

/// The names of fsspec and of the clouds' own tools, and `object_store`'s for the same.
const ALIASES: [(&str, &str); 8] = [
    ("anon", "skip_signature"),
    ("azure_storage_account", "azure_storage_account_name"),
    ("azure_storage_key", "azure_storage_account_key"),
    ("key", "access_key_id"),
    ("read_timeout", "timeout"),
    ("region_name", "region"),
    ("requester_pays", "request_payer"),
    ("secret", "secret_access_key"),
];

fn renamed(name: &str) -> String {
    ALIASES.iter().find(|alias| alias.0 == name).map_or(name, |alias| alias.1).into()
}

/// Whether a cloud's client has this option, or rowmap reads it for that client.
fn is_known(scheme: Scheme, name: &str) -> bool {
    match scheme {
        Scheme::S3 => {
            name.parse::<AmazonS3ConfigKey>().is_ok() || matches!(name, "profile" | "aws_profile")
        }
        Scheme::Google => name.parse::<GoogleConfigKey>().is_ok(),
        Scheme::Azure => name.parse::<AzureConfigKey>().is_ok() || name == "connection_string",
        // A call's options may be meant for a bucket that it names too.
        Scheme::Http | Scheme::Https => true,
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Settings {
    pub(super) root: Root,
    /// Those that are for the cloud's client.
    pub(super) options: Pairs,
    /// The cloud's variables, as they were when the bucket was first named.
    pub(super) environment: Pairs,
    /// How long a request may go without a byte, and for how long it is tried again.
    pub(super) timeout: Duration,
    pub(super) retry_timeout: Duration,
    pub(super) max_requests: usize,
}

fn environment(scheme: Scheme) -> Pairs {
    let prefix = match scheme {
        Scheme::S3 => "AWS_",
        Scheme::Google => "GOOGLE_",
        Scheme::Azure => "AZURE_",
        Scheme::Http | Scheme::Https => return Pairs::new(),
    };
    let text = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let set = text.filter(|(name, value)| name.starts_with(prefix) && !value.is_empty());
    set.map(|(name, value)| (renamed(&name.to_ascii_lowercase()), value)).collect()
}

impl Settings {
    pub(super) fn new(root: &Root, given: Option<&StorageOptions>) -> Result<Self> {
        let mut settings = Self {
            root: root.clone(),
            options: Pairs::new(),
            environment: environment(root.scheme),
            timeout: Duration::from_secs(20),
            retry_timeout: Duration::from_secs(120),
            max_requests: 64,
        };
        for (given_name, value) in given.iter().flat_map(|it| &it.0) {
            let refuse = |problem| {
                Error::usage(format!("{root}: the storage option {given_name:?} {problem}"))
            };
            let seconds = || parse_seconds(value).ok_or_else(|| refuse("must be some seconds"));
            let name = renamed(given_name);
            match name.strip_prefix("aws_").unwrap_or(&name) {
                "timeout" => settings.timeout = seconds()?.max(Duration::from_millis(1)),
                "retry_timeout" => settings.retry_timeout = seconds()?,
                "max_requests" => {
                    let count = value.parse().ok().filter(|count| (2..=1024).contains(count));
                    settings.max_requests = count.ok_or_else(|| refuse("must be 2 to 1024"))?;
                }
                // An endpoint that begins with http:// says so itself.
                "allow_http" => {}
                other if other.parse::<ClientConfigKey>().is_ok() => {
                    return Err(refuse(
                        "is not supported; a proxy is set by HTTPS_PROXY, and the trusted \
                         certificates by SSL_CERT_FILE",
                    ));
                }
                _ if !is_known(root.scheme, &name) => return Err(refuse("is unknown")),
                _ => settings.options.push((name, value.clone())),
            }
        }
        Ok(settings)
    }

    /// The same place, with the keys that the environment has now.
    pub(super) fn with_current_keys(&self) -> Self {
        let kept = self.environment.iter().filter(|(name, value)| !is_secret(name, value));
        let mut current = environment(self.root.scheme);
        current.retain(|(name, value)| is_secret(name, value));
        Self { environment: kept.cloned().chain(current).collect(), ..self.clone() }
    }

    pub(super) fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|pair| pair.0 == name).map(|pair| &*pair.1)
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find(|pair| pair.0 == name).map(|pair| &*pair.1)
    }
}

/// A number, or one with an `s` after it. At most a day.
pub(super) fn parse_seconds(text: &str) -> Option<Duration> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    seconds.filter(|it| (0.0..=86400.0).contains(it)).map(Duration::from_secs_f64)
}

pub(super) fn is_true(value: &str) -> bool {
    ["1", "true", "on", "yes", "y"].iter().any(|it| it.eq_ignore_ascii_case(value))
}
