//! A bucket's client, which is made anew in each process, and when its keys expire or are refused.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::StreamExt;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};

use super::connect::{Store, connect};
use super::failure::{Failure, describe};
use super::settings::Settings;
use super::transport::Throttle;
use crate::threads::PerProcess;

/// Keys are renewed this long before they expire, or halfway there if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
/// A body that ends early is asked for again, until this many tries in a row bring nothing.
const BARREN_TRIES: u32 = 3;

#[derive(Default)]
struct Connection {
    store: Option<Store>,
    renewal: Option<SystemTime>,
    was_refused: bool,
    /// The one that the server has named.
    region: Option<String>,
}

pub(super) struct Bucket {
    pub(super) settings: Settings,
    pub(super) throttle: Arc<Throttle>,
    connection: PerProcess<tokio::sync::Mutex<Connection>>,
}

/// What each reply must say of an object, if its bytes are to be those that were opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Revision {
    pub(super) len: usize,
    /// An object that is named by its content needs none.
    pub(super) tag: Option<String>,
}

impl Revision {
    /// The tag of a file whose server sends no time either.
    pub(super) const UNDATED: &str = "W/0";

    /// With no ETag, as some web servers send, the tag is the time.
    pub(super) fn of(about: &ObjectMeta) -> Self {
        let time = || format!("W/{}", about.last_modified.timestamp());
        let tag = about.e_tag.as_ref().map_or_else(time, |tag| tag.replace('"', ""));
        Self { len: about.size as usize, tag: Some(tag) }
    }

    /// A weak tag never matches.
    fn if_match(&self) -> Option<String> {
        self.tag.as_ref().filter(|tag| !tag.starts_with("W/")).map(|tag| format!("\"{tag}\""))
    }

    fn check(&self, about: &ObjectMeta) -> io::Result<()> {
        let found = Self::of(about);
        if self.tag.is_some() && *self != found {
            return Err(changed());
        } else if self.len != found.len {
            let problem = format!("it is {} bytes long instead of {}", found.len, self.len);
            return Err(io::Error::new(ErrorKind::InvalidData, problem));
        }
        Ok(())
    }
}

fn changed() -> io::Error {
    io::Error::other("it changed while it was being read; run the command again")
}

impl Bucket {
    /// Buckets are never dropped, since a forked child must not close its parent's connections.
    pub(super) fn of(settings: Settings) -> &'static Self {
        static ALL: PerProcess<Mutex<HashMap<Settings, &'static Bucket>>> = PerProcess::new();
        let mut all =
            ALL.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner);
        all.entry(settings).or_insert_with_key(|settings| {
            let throttle = Arc::new(Throttle::new(settings.max_requests));
            let (settings, connection) = (settings.clone(), PerProcess::new());
            Box::leak(Box::new(Self { settings, throttle, connection }))
        })
    }

    /// The client, which is not the one that was `refused`, in whatever region that was told of.
    async fn store(&self, refused: Option<(&Store, Option<String>)>) -> io::Result<Store> {
        let mut connection = self.connection.get_or_init(Default::default).lock().await;
        if let Some((refused, region)) = refused
            && connection.store.take_if(|store| Arc::ptr_eq(store, refused)).is_some()
        {
            connection.was_refused = true;
            connection.region = region.or(connection.region.take());
        }
        let is_due = connection.renewal.is_some_and(|time| time <= SystemTime::now());
        if let Some(store) = connection.store.as_ref().filter(|_| !is_due) {
            return Ok(store.clone());
        }
        let settings = match connection.was_refused {
            true => self.settings.with_current_keys(),
            false => self.settings.clone(),
        };
        let made = connect(settings, self.throttle.clone(), connection.region.clone());
        let (store, expires) = made.await?;
        // Keys that have already expired are used until they are refused.
        connection.renewal = expires.and_then(|time| {
            Some(time - RENEWAL_MARGIN.min(time.duration_since(SystemTime::now()).ok()? / 2))
        });
        Ok(connection.store.insert(store).clone())
    }

    /// Makes some requests, and makes them again with a new client if they are refused.
    pub(super) async fn call<T, F>(&self, requests: impl Fn(Store) -> F) -> io::Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let store = self.store(None).await?;
        let region = match requests(store.clone()).await {
            Ok(done) => return Ok(done),
            Err(error) => match Failure::within(&error) {
                Some(Failure::Refused { region, .. }) => region.clone(),
                _ => return Err(describe(&error)),
            },
        };
        let store = self.store(Some((&store, region))).await?;
        requests(store).await.map_err(|error| describe(&error))
    }

    pub(super) async fn head(&self, key: &Key) -> io::Result<ObjectMeta> {
        self.call(|store| async move { store.head(key).await }).await
    }

    /// Gives `sink` the bytes of a range in order, as far as the object goes. Without a `revision`
    /// to expect, it takes the first that it finds. Returns that.
    pub(super) async fn read_range(
        &self,
        key: &Key,
        mut range: Range<usize>,
        mut revision: Option<Revision>,
        mut sink: impl FnMut(Bytes),
    ) -> io::Result<Revision> {
        let mut barren_tries = 0;
        loop {
            let options = &GetOptions {
                range: Some((range.start as u64..range.end as u64).into()),
                if_match: revision.as_ref().and_then(Revision::if_match),
                ..GetOptions::default()
            };
            let get = |store: Store| async move { store.get_opts(key, options.clone()).await };
            let reply = self.call(get).await.map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => changed(),
                _ => error,
            })?;
            let revision = revision.get_or_insert_with(|| Revision::of(&reply.meta));
            revision.check(&reply.meta)?;
            range.end = range.end.min(revision.len);
            let (start, mut body) = (range.start, reply.into_stream());
            let error = loop {
                match body.next().await {
                    Some(Ok(bytes)) if bytes.len() <= range.len() => {
                        range.start += bytes.len();
                        sink(bytes);
                    }
                    Some(Ok(_)) => return Err(io::Error::other("the server sent too many bytes")),
                    None if range.is_empty() => return Ok(revision.clone()),
                    None => break io::Error::other("the server's replies end early"),
                    Some(Err(_)) if range.is_empty() => return Ok(revision.clone()),
                    // `object_store` has tried for as long as it may, or the keys have expired.
                    Some(Err(error)) => break describe(&error),
                }
            };
            barren_tries = if range.start > start { 0 } else { barren_tries + 1 };
            if barren_tries == BARREN_TRIES {
                return Err(error);
            }
        }
    }

    /// The first `len` bytes of an object, or all that it has.
    pub(super) async fn read_start(&self, key: &Key, len: usize) -> io::Result<(Revision, Bytes)> {
        let mut start = Vec::new();
        match self.read_range(key, 0..len, None, |bytes| start.extend_from_slice(&bytes)).await {
            // An empty object has no range.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Ok((Revision::of(&self.head(key).await?), Bytes::new()))
            }
            revision => Ok((revision?, start.into())),
        }
    }
}
