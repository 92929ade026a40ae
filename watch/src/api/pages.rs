//! A consistent list, read page by page and item by item.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::{
    FutureExt as _,
    future::{BoxFuture, MaybeDone, maybe_done},
};
use tokio::{task::yield_now, time::Instant};

use super::{Shape, path::Path};
use crate::{
    connection::{Body, Request, Transport},
    error::{Error, Fault},
    wire::{Item, Kind, ListPart, ListSplitter, Revision, TypeTag},
};

const PAGE_SIZE: u32 = 500;
/// The most JSON to set aside while looking for a page's token. It is a page of 8 kB objects.
const READ_AHEAD_BYTES: usize = 4 << 20;

pub(crate) enum Listed {
    Item(Item),
    End(Revision),
}

type Requested = MaybeDone<BoxFuture<'static, Result<Body, Error>>>;

pub(crate) struct Pages {
    transport: Arc<Transport>,
    path: Path,
    shape: Shape,
    tag: TypeTag,
    /// The longest wait for a page's headers, and for each gap in its body.
    patience: Duration,
    follow: bool,
    page: Option<Page>,
    ahead: ReadAhead,
    /// The server works on the next page while this one is parsed.
    requested: Option<Requested>,
    last_token: Option<String>,
    revision: Option<Revision>,
}

struct Page {
    /// `None` once it has been read to its end.
    body: Option<Body>,
    splitter: ListSplitter,
    has_metadata: bool,
}

/// Items that have not been handed out yet. A custom resource's page has its token after the items,
/// and splitting them costs far less than what the caller does with each. So that comes first.
#[derive(Default)]
struct ReadAhead {
    items: VecDeque<Item>,
    bytes: usize,
}

impl ReadAhead {
    fn push(&mut self, item: Item) {
        self.bytes += item.json.len();
        self.items.push_back(item);
    }

    fn pop(&mut self) -> Option<Item> {
        self.items.pop_front().inspect(|item| self.bytes -= item.json.len())
    }
}

/// The start of a list.
pub(crate) struct Peek {
    pub(crate) first: Option<Item>,
    pub(crate) revision: Revision,
    /// Whether the whole list is. A page can be empty and still have another after it.
    pub(crate) is_empty: bool,
}

impl Pages {
    /// Lists `path` as of now. It sets no `resourceVersion`, since `0` would let a lagging cache
    /// take us back in time.
    pub(crate) fn new(
        transport: Arc<Transport>,
        kind: &Kind,
        path: Path,
        shape: Shape,
        patience: Duration,
    ) -> Self {
        Self::at(None, transport, kind, path, shape, patience)
    }

    /// Lists `path` as it was at `revision`, if there is one. The server reads that from etcd.
    pub(crate) fn at(
        revision: Option<&Revision>,
        transport: Arc<Transport>,
        kind: &Kind,
        path: Path,
        shape: Shape,
        patience: Duration,
    ) -> Self {
        let mut pages =
            Self::unsent(transport, kind, path.parameter("limit", PAGE_SIZE), shape, patience);
        // A continue token carries the revision, and the server refuses to be told it twice.
        pages.request(revision.into_iter().fold(pages.path.clone(), Path::exactly_at));
        pages
    }

    /// Reads just the first page of `path`, which is to be small.
    pub(crate) async fn peek(
        transport: Arc<Transport>,
        kind: &Kind,
        path: Path,
        patience: Duration,
    ) -> Result<Peek, Error> {
        let unsent = Self::unsent(transport, kind, path.clone(), Shape::Metadata, patience);
        let mut pages = Self { follow: false, ..unsent };
        pages.request(path);
        let mut first = None;
        loop {
            match pages.next().await? {
                Listed::Item(item) => drop(first.get_or_insert(item)),
                Listed::End(revision) => {
                    let is_empty = first.is_none() && pages.last_token.is_none();
                    return Ok(Peek { first, revision, is_empty });
                }
            }
        }
    }

    fn unsent(
        transport: Arc<Transport>,
        kind: &Kind,
        path: Path,
        shape: Shape,
        patience: Duration,
    ) -> Self {
        Self {
            transport,
            path,
            shape,
            tag: shape.tag(kind),
            patience,
            follow: true,
            page: None,
            ahead: ReadAhead::default(),
            requested: None,
            last_token: None,
            revision: None,
        }
    }

    /// An expired continue token is an error like any other. The 410 offers a new token, but
    /// the pages that follow it would come from another revision.
    pub(crate) async fn next(&mut self) -> Result<Listed, Error> {
        loop {
            let seeks_token = self.page.as_ref().is_some_and(|page| !page.has_metadata);
            if (!seeks_token || self.ahead.bytes >= READ_AHEAD_BYTES)
                && let Some(item) = self.ahead.pop()
            {
                return Ok(Listed::Item(item));
            }
            let Some(page) = &mut self.page else {
                let Some(mut requested) = self.requested.take() else {
                    return Ok(Listed::End(self.revision.clone().unwrap_or_default()));
                };
                (&mut requested).await;
                let body = std::pin::Pin::new(&mut requested).take_output().transpose()?;
                let splitter = ListSplitter::new(self.tag.clone());
                self.page = Some(Page { body, splitter, has_metadata: false });
                continue;
            };
            match page.splitter.next().map_err(Error::Broken)? {
                Some(ListPart::Item(item)) if seeks_token => self.ahead.push(item),
                Some(ListPart::Item(item)) => return Ok(Listed::Item(item)),
                Some(ListPart::Metadata(metadata)) => {
                    page.has_metadata = true;
                    self.revision.get_or_insert(metadata.revision);
                    self.turn_to(metadata.next_page).map_err(Error::Broken)?;
                    self.send_request().await;
                }
                None if self.ahead.items.is_empty() => self.read().await.map_err(Error::Broken)?,
                None => {
                    if let Some(item) = self.read_or_hand_out().await.map_err(Error::Broken)? {
                        return Ok(Listed::Item(item));
                    }
                }
            }
        }
    }

    /// Reads on only if more has arrived, so that the caller is not kept waiting for the network.
    async fn read_or_hand_out(&mut self) -> Result<Option<Item>, Fault> {
        yield_now().await;
        match self.read().now_or_never() {
            Some(read) => read.map(|()| None),
            None => Ok(self.ahead.pop()),
        }
    }

    /// Gives the request for the next page, and then the connection's task, a turn.
    async fn send_request(&mut self) {
        if let Some(requested) = &mut self.requested {
            _ = requested.now_or_never();
            yield_now().await;
        }
    }

    async fn read(&mut self) -> Result<(), Fault> {
        let Some(page) = &mut self.page else { return Ok(()) };
        let Some(body) = &mut page.body else {
            page.splitter.finish()?;
            if !page.has_metadata {
                return Err(Fault::malformed("the list has no metadata"));
            }
            self.page = None;
            return Ok(());
        };
        let prefetch = async {
            if let Some(requested) = &mut self.requested {
                requested.await;
            }
            std::future::pending().await
        };
        let chunk = tokio::select! {
            biased;
            never = prefetch => never,
            chunk = body.chunk(Instant::now() + self.patience) => chunk?,
        };
        match chunk {
            Some(chunk) => page.splitter.push(&chunk),
            None => {
                page.splitter.close();
                page.body = None;
            }
        }
        Ok(())
    }

    fn turn_to(&mut self, token: Option<String>) -> Result<(), Fault> {
        let Some(token) = token.filter(|token| !token.is_empty()) else {
            return Ok(());
        };
        if self.last_token.as_ref() == Some(&token) {
            return Err(Fault::malformed("the list repeats a page"));
        }
        if self.follow {
            self.request(self.path.clone().parameter("continue", &token));
        }
        self.last_token = Some(token);
        Ok(())
    }

    fn request(&mut self, path: Path) {
        let request = Request::get(path.into(), self.shape.accept_list());
        let request = if self.follow { request.bulk() } else { request };
        let (transport, patience) = (Arc::clone(&self.transport), self.patience);
        let reply = async move { transport.read(&request, Instant::now() + patience).await };
        self.requested = Some(maybe_done(Box::pin(reply)));
    }
}
