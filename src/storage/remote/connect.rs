//! Making each cloud's client from a bucket's settings.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, ErrorKind};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Aws};
use object_store::azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Google};
use object_store::http::HttpBuilder;
use object_store::{BackoffConfig, CredentialProvider, ObjectStore, RetryConfig};

use super::failure::describe;
use super::profile::Profile;
use super::settings::{Settings, is_true};
use super::transport::{Connector, Throttle};
use crate::storage::url::Scheme;

const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const AWS_KEYS: [Aws; 3] = [Aws::AccessKeyId, Aws::SecretAccessKey, Aws::Token];
const AZURE_KEYS: [Azure; 3] = [Azure::AccessKey, Azure::SasKey, Azure::Token];
/// The parts of an Azure connection string.
const AZURE_PARTS: [(&str, Azure); 4] = [
    ("AccountKey", Azure::AccessKey),
    ("AccountName", Azure::AccountName),
    ("BlobEndpoint", Azure::Endpoint),
    ("SharedAccessSignature", Azure::SasKey),
];

pub(super) type Store = Arc<dyn ObjectStore>;

/// A client, and when its keys expire if it cannot renew them itself. `region` is one that the
/// server has named.
pub(super) async fn connect(
    settings: Settings,
    throttle: Arc<Throttle>,
    region: Option<String>,
) -> io::Result<(Store, Option<SystemTime>)> {
    let max_backoff = LONGEST_BACKOFF.min(settings.retry_timeout / 4);
    let init_backoff = Duration::from_millis(50);
    let retry = RetryConfig {
        backoff: BackoffConfig {
            init_backoff,
            max_backoff: max_backoff.max(init_backoff),
            base: 2.,
        },
        max_retries: usize::MAX,
        retry_timeout: settings.retry_timeout,
    };
    let mut connector = Connector { timeout: settings.timeout, throttle, bearer: None };
    let (url, root) = (settings.root.to_string(), settings.root.name.clone());
    // The clouds' builders have the same methods, and no trait.
    macro_rules! build {
        ($builder:expr, $config:expr, $anonymous:expr, $where_keys_are:expr) => {{
            let config = well_formed($config, &root)?;
            let is_anonymous = config.get(&$anonymous).is_some_and(|it| is_true(it));
            let builder = $builder.with_url(url).with_retry(retry).with_http_connector(connector);
            let builder = config.into_iter().fold(builder, |it, (key, to)| it.with_config(key, to));
            let store = builder.build().map_err(|error| invalid(error.to_string()))?;
            if !is_anonymous {
                require_keys(&**store.credentials(), $where_keys_are).await?;
            }
            Arc::new(store) as Store
        }};
    }
    Ok(match settings.root.scheme {
        Scheme::S3 => {
            let read = tokio::task::spawn_blocking(move || aws_config(&settings));
            let (mut config, expires) = read.await.map_err(io::Error::other)??;
            config.extend(region.map(|region| (Aws::Region, region)));
            (
                build!(AmazonS3Builder::new(), config, Aws::SkipSignature, WHERE_AWS_KEYS_ARE),
                expires,
            )
        }
        Scheme::Google => {
            let [mut config, given] = parse::<Google>(&settings);
            config.extend(given);
            let variable = "set GOOGLE_APPLICATION_CREDENTIALS";
            (
                build!(GoogleCloudStorageBuilder::new(), config, Google::SkipSignature, variable),
                None,
            )
        }
        Scheme::Azure => {
            let (config, variable) = (azure_config(&settings), "set AZURE_STORAGE_ACCOUNT_KEY");
            (build!(MicrosoftAzureBuilder::new(), config, Azure::SkipSignature, variable), None)
        }
        Scheme::Http | Scheme::Https => {
            connector.bearer = settings.option("bearer_token").map(Into::into);
            let builder = HttpBuilder::new().with_url(url).with_retry(retry);
            let store = builder.with_http_connector(connector).build();
            (Arc::new(store.map_err(|error| invalid(error.to_string()))?), None)
        }
    })
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, problem)
}

/// Settings without the white space around them, which a key that was read from a file often has.
/// It refuses those on which `object_store` would panic, or which that would quote in an error.
fn well_formed<K: AsRef<str>>(
    mut config: HashMap<K, String>,
    bucket: &str,
) -> io::Result<HashMap<K, String>> {
    const ADDRESSES: [&str; 7] = [
        "aws_endpoint",
        "base_url",
        "endpoint_url_s3",
        "endpoint_url_sts",
        "metadata_endpoint",
        "msi_endpoint",
        "storage_endpoint",
    ];
    const IN_HEADERS: [&str; 4] = ["account_name", "key_id", "region", "token"];
    let is_address = |text: &str| {
        reqwest::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
            && text.parse::<http::Uri>().is_ok_and(|uri| uri.scheme().is_some())
    };
    if !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._@$".contains(&byte)) {
        return Err(invalid("no bucket can have that name".into()));
    }
    for (key, value) in &mut config {
        *value = value.trim().into();
        let name = key.as_ref();
        let is_among = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
        let problem = if is_among(&ADDRESSES) && !is_address(value) {
            "must be an address that begins with https:// or http://"
        } else if is_among(&IN_HEADERS) && !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            "has a space, a line end or a character that is not ASCII"
        } else if name.ends_with("service_account_key") && !value.starts_with('{') {
            "must be the text of a JSON object"
        } else {
            continue;
        };
        return Err(invalid(format!("the setting {name} {problem}")));
    }
    Ok(config)
}

const WHERE_AWS_KEYS_ARE: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";

fn no_keys(why: impl std::fmt::Display, where_keys_are: &str) -> io::Error {
    let problem = format!(
        "no credentials were found ({why}); {where_keys_are}, or for a public bucket give the \
         storage option anon=true. Keys in storage_options are never pickled for another process"
    );
    io::Error::new(ErrorKind::PermissionDenied, problem)
}

/// Asks for the keys now, so that their absence is not reported as a fault of the network.
async fn require_keys<T>(
    provider: &dyn CredentialProvider<Credential = T>,
    where_keys_are: &str,
) -> io::Result<()> {
    let keys = provider.get_credential().await;
    keys.map(drop).map_err(|error| no_keys(describe(&error), where_keys_are))
}

/// The environment's settings and the given ones, as far as they are the client's.
fn parse<K: FromStr + Eq + Hash>(settings: &Settings) -> [HashMap<K, String>; 2] {
    let parse = |(name, value): &(String, String)| Some((name.parse().ok()?, value.clone()));
    [&settings.environment, &settings.options].map(|it| it.iter().filter_map(parse).collect())
}

fn connection_string(text: Option<&str>) -> HashMap<Azure, String> {
    let parts = text.unwrap_or("").split(';').filter_map(|part| part.split_once('='));
    let parts = HashMap::<_, _>::from_iter(parts);
    let suffixed = parts.get("AccountName").zip(parts.get("EndpointSuffix"));
    let endpoint =
        suffixed.map(|(name, suffix)| (Azure::Endpoint, format!("https://{name}.blob.{suffix}")));
    let named =
        AZURE_PARTS.iter().filter_map(|(name, key)| Some((*key, (*parts.get(name)?).into())));
    endpoint.into_iter().chain(named).collect()
}

/// A key in the options replaces all of the environment's, and so does another account, with its
/// endpoint too. So no account's key is sent to another's host.
fn azure_config(settings: &Settings) -> HashMap<Azure, String> {
    let [variables, options] = parse(settings);
    let mut config = connection_string(settings.variable("azure_storage_connection_string"));
    let mut given = connection_string(settings.option("connection_string"));
    config.extend(variables);
    given.extend(options);
    let names = [&config, &given].map(|it| it.get(&Azure::AccountName));
    if matches!(names, [Some(usual), Some(named)] if usual != named) {
        config.retain(|key, _| !AZURE_KEYS.contains(key) && *key != Azure::Endpoint);
    }
    if AZURE_KEYS.iter().chain([&Azure::ClientSecret]).any(|key| given.contains_key(key)) {
        config.retain(|key, _| !AZURE_KEYS.contains(key));
    }
    config.extend(given);
    config
}

/// In AWS's own order: the options, a profile that they name, the variables, a web identity, any other
/// profile, and last what `object_store` finds on a cloud's machine.
fn aws_config(settings: &Settings) -> io::Result<(HashMap<Aws, String>, Option<SystemTime>)> {
    let [mut config, given] = parse(settings);
    let names_profile = settings.option("profile").or(settings.option("aws_profile")).is_some();
    if names_profile || given.contains_key(&Aws::AccessKeyId) {
        config.retain(|key, _| !AWS_KEYS.contains(key));
    }
    if given.contains_key(&Aws::Endpoint) {
        config.remove(&Aws::S3Endpoint);
    }
    config.extend(given);

    let profile = Profile::read(settings)?;
    let metadata = settings.variable("aws_ec2_metadata_service_endpoint").map(Into::into);
    let defaults = [
        (Aws::Region, config.remove(&Aws::DefaultRegion).or(profile.get("region"))),
        (Aws::Endpoint, profile.get("endpoint_url")),
        (Aws::MetadataEndpoint, metadata),
    ];
    for (key, value) in defaults {
        value.into_iter().for_each(|value| _ = config.entry(key).or_insert(value));
    }

    let is_anonymous = config.get(&Aws::SkipSignature).is_some_and(|it| is_true(it));
    let has_identity =
        [Aws::WebIdentityTokenFile, Aws::RoleArn].iter().all(|it| config.contains_key(it));
    if is_anonymous || config.contains_key(&Aws::AccessKeyId) || (has_identity && !names_profile) {
        return Ok((config, None));
    }
    if let Some(keys) = profile.keys()? {
        let expires = keys.expires();
        let values = [Some(keys.access_key_id), Some(keys.secret_access_key), keys.session_token];
        config.remove(&Aws::Token);
        config.extend(AWS_KEYS.into_iter().zip(values).filter_map(|(key, to)| Some((key, to?))));
        return Ok((config, expires));
    }
    let has = |key| config.contains_key(&key);
    let has_role = has_identity
        || has(Aws::ContainerCredentialsRelativeUri)
        || (has(Aws::ContainerCredentialsFullUri) && has(Aws::ContainerAuthorizationTokenFile));
    // In both cases `object_store` would ask the instance's metadata service.
    if !has_role && has(Aws::ContainerCredentialsFullUri) {
        let why = "AWS_CONTAINER_CREDENTIALS_FULL_URI needs AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";
        return Err(no_keys(why, WHERE_AWS_KEYS_ARE));
    }
    if !has_role && settings.variable("aws_ec2_metadata_disabled").is_some_and(is_true) {
        return Err(no_keys("AWS_EC2_METADATA_DISABLED is set", WHERE_AWS_KEYS_ARE));
    }
    Ok((config, None))
}
