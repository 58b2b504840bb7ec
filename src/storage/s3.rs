//! `s3:` and `s3a:`. Credentials are explicit: nothing is taken from the environment.

use std::collections::BTreeMap;
use std::net::IpAddr;

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{
    Certificate, ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::blocking::{StreamReader, Waiter};
use super::error::with_causes;
use super::{Cause, Content, Reader, Result, Status, StorageError};
use keddah_config::keys::storage::*;
use keddah_config::{Config, Key, Kind};
use keddah_model::{Millis, ResourceUrl};

/// How to reach one bucket.
#[derive(Clone, Serialize, Deserialize)]
pub struct S3Access {
    bucket: String,
    endpoint: Option<String>,
    region: String,
    path_style: bool,
    login: Login,
}

#[derive(Clone, Serialize, Deserialize)]
enum Login {
    Key { id: String, secret: String, session_token: Option<String> },
    Anonymous,
    Instance { metadata_url: String },
}

/// The keys that a bucket can have a value of its own for.
struct BucketKeys<'a> {
    config: &'a Config,
    bucket: &'a str,
}

impl BucketKeys<'_> {
    fn name_of<K>(&self, key: &Key<K>) -> String {
        let prefix = S3_BUCKET_OPTION.name_for(self.bucket);
        prefix.replace("<option>", key.name().trim_start_matches("fs.s3a."))
    }

    fn get<K: Kind>(&self, key: &Key<K>) -> Result<K::Value> {
        let own = self.config.get_named::<K>(&self.name_of(key))?;
        Ok(own.map_or_else(|| self.config.get(key), Ok)?)
    }

    /// The job's key wins over the node's, and the two are never mixed.
    fn login(&self, secrets: &BTreeMap<String, Vec<u8>>) -> Result<Login> {
        let parts = [&S3_ACCESS_KEY, &S3_SECRET_KEY, &S3_SESSION_TOKEN];
        let of_job = parts.map(|key| {
            let secret = secrets.get(&self.name_of(key)).or_else(|| secrets.get(key.name()));
            secret.map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned())
        });
        let of_node = [self.get(parts[0])?, self.get(parts[1])?, self.get(parts[2])?];
        let anonymous = |provider: &String| provider.ends_with("AnonymousAWSCredentialsProvider");
        match if of_job[0].is_some() { of_job } else { of_node } {
            [Some(id), Some(secret), session_token] => Ok(Login::Key { id, secret, session_token }),
            [Some(_), None, _] | [None, Some(_), _] => {
                Err(Cause::Other.with(format!("set both {S3_ACCESS_KEY} and {S3_SECRET_KEY}")))
            }
            _ if self.get(&S3_PROVIDERS)?.iter().any(anonymous) => Ok(Login::Anonymous),
            _ => match self.config.get(&S3_METADATA_URL)? {
                Some(metadata_url) => Ok(Login::Instance { metadata_url }),
                None => Err(Cause::Other.with(format!(
                    "there are no credentials for S3; put {S3_ACCESS_KEY} and {S3_SECRET_KEY} in \
                     the node's core-site.xml, or for a resource that is not PUBLIC in the job's \
                     credentials, or set {S3_METADATA_URL}"
                ))),
            },
        }
    }
}

impl S3Access {
    pub fn new(
        config: &Config,
        url: &ResourceUrl,
        secrets: &BTreeMap<String, Vec<u8>>,
    ) -> Result<Self> {
        let bucket = super::policy::host_name(url.host.as_deref())?;
        let keys = BucketKeys { config, bucket: &bucket };
        let mut path_style = keys.get(&S3_PATH_STYLE)?;
        let mut endpoint = keys.get(&S3_ENDPOINT)?;
        if let Some(endpoint) = &mut endpoint {
            if !endpoint.contains("://") {
                endpoint.insert_str(0, if keys.get(&S3_TLS)? { "https://" } else { "http://" });
            }
            let parsed =
                Url::parse(endpoint).map_err(|error| config.invalid(&S3_ENDPOINT, error))?;
            let host = parsed.host_str().unwrap_or_default().trim_matches(['[', ']']);
            // An IP address has no room for the bucket's name.
            path_style |= host.parse::<IpAddr>().is_ok();
            if !path_style {
                *endpoint = endpoint.replacen("://", &format!("://{bucket}."), 1);
            }
        }
        let (region, login) = (keys.get(&S3_REGION)?, keys.login(secrets)?);
        Ok(Self { bucket, endpoint, region, path_style, login })
    }
}

pub struct S3 {
    store: AmazonS3,
    waiter: Waiter,
}

impl S3 {
    pub fn connect(access: &S3Access, trusted_pem: Option<&str>, waiter: Waiter) -> Result<Self> {
        // Deadlines and retries are the caller's, alike for every file system.
        let mut options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
        for certificate in Certificate::from_pem_bundle(trusted_pem.unwrap_or_default().as_bytes())?
        {
            options = options.with_root_certificate(certificate);
        }
        let mut builder = AmazonS3Builder::new()
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_bucket_name(&access.bucket)
            .with_region(&access.region)
            .with_virtual_hosted_style_request(!access.path_style);
        if let Some(endpoint) = &access.endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        builder = match &access.login {
            Login::Key { id, secret, session_token } => {
                let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
                session_token.iter().fold(builder, AmazonS3Builder::with_token)
            }
            // The empty key leaves the library no reason to set up its metadata client.
            Login::Anonymous => {
                builder.with_skip_signature(true).with_access_key_id("").with_secret_access_key("")
            }
            Login::Instance { metadata_url } => builder.with_metadata_endpoint(metadata_url),
        };
        // The first fails on a host with no certificates of its own, where plain HTTP must work.
        let build = |options| builder.clone().with_client_options(options).build();
        let store =
            build(options.clone()).or_else(|_| build(options.with_no_system_certificates(true)))?;
        Ok(Self { store, waiter })
    }

    /// A directory is a prefix that some object has. It has no time of its own.
    fn names_under(&self, prefix: &Path) -> Result<Vec<String>> {
        let listing = self.waiter.wait(self.store.list_with_delimiter(Some(prefix)))??;
        let objects = listing.objects.into_iter().map(|object| object.location);
        let paths: Vec<Path> = objects.chain(listing.common_prefixes).collect();
        if paths.is_empty() {
            return Err(Cause::NotFound.with("no such object"));
        }
        // Tools mark a directory with an empty object of its own name.
        let inside = paths.iter().filter(|path| *path != prefix);
        Ok(inside.filter_map(Path::filename).map(str::to_owned).collect())
    }
}

fn object_path(path: &str) -> Result<Path> {
    Path::parse(path).map_err(|error| Cause::Other.with(error))
}

fn status_of(object: &ObjectMeta) -> Status {
    Status { modified: Some(object.last_modified.timestamp_millis()), size: Some(object.size) }
}

impl Reader for S3 {
    fn open(&self, path: &str) -> Result<(Status, Content)> {
        let path = object_path(path)?;
        let found = (!path.as_ref().is_empty()).then(|| self.waiter.wait(self.store.get(&path)));
        match found.transpose()? {
            None | Some(Err(object_store::Error::NotFound { .. })) => {
                Ok((Status::default(), Content::Directory(self.names_under(&path)?)))
            }
            Some(object) => {
                let object = object?;
                let status = status_of(&object.meta);
                let body = object.into_stream().map_err(StorageError::from);
                Ok((status, Content::File(Box::new(StreamReader::new(&self.waiter, body)))))
            }
        }
    }

    fn status(&self, path: &str) -> Result<Status> {
        let path = object_path(path)?;
        let found = (!path.as_ref().is_empty()).then(|| self.waiter.wait(self.store.head(&path)));
        match found.transpose()? {
            None | Some(Err(object_store::Error::NotFound { .. })) => {
                self.names_under(&path).map(|_| Status::default())
            }
            Some(object) => Ok(status_of(&object?)),
        }
    }

    fn clock_step(&self) -> Millis {
        1000
    }
}

impl From<object_store::Error> for StorageError {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error;

        let message = with_causes(&error);
        // The library keeps the status of a failed listing only in its text.
        let answered = |status: &str| message.contains(&format!("status code: {status}"));
        let cause = match error {
            Error::NotFound { .. } => Cause::NotFound,
            Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => Cause::Denied,
            _ if answered("404") => Cause::NotFound,
            _ if answered("403") => Cause::Denied,
            _ if answered("400") || message.contains("invalid peer certificate") => Cause::Other,
            Error::Generic { .. } => Cause::Passing,
            _ => Cause::Other,
        };
        // An error document ends with request ids and, for a bad signature, what was signed.
        let element =
            |name: &str| Some(message.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        match (element("Code"), element("Message")) {
            (Some(code), Some(text)) => cause.with(format!("the server answered {code}: {text}")),
            _ => cause.with(message),
        }
    }
}
