//! Adapters that a program adds.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use futures_util::future::BoxFuture;
use hashbrown::HashMap;
use tidegate_connect::{Endpoint, Fault, Link, async_trait};
use tidegate_defs::Name;
use tidegate_pool::Adapter;

use super::Lease;

type Connect = Box<dyn Fn(Endpoint) -> BoxFuture<'static, Result<Box<dyn Link>, Fault>> + Send + Sync>;
pub(crate) type Adapters = HashMap<Name, Connect>;

struct Custom<A: Adapter> {
    adapter: A,
    connection: A::Connection,
}

pub(crate) fn erase<A: Adapter>(make: impl Fn(Endpoint) -> A + Send + Sync + 'static) -> Connect {
    Box::new(move |endpoint| {
        let adapter = make(endpoint);
        Box::pin(async move {
            let connection = adapter.connect().await.map_err(|error| Fault::Refused(error.to_string()))?;
            Ok(Box::new(Custom { adapter, connection }) as Box<dyn Link>)
        })
    })
}

#[async_trait]
impl<A: Adapter> Link for Custom<A> {
    async fn check(&mut self) -> Result<(), Fault> {
        self.adapter.check(&mut self.connection).await.map_err(|error| Fault::Broken(error.to_string()))
    }

    async fn close(self: Box<Self>) {
        self.adapter.close(self.connection).await;
    }
}

/// An attempt's connection. Dropping it closes the connection, as after an error or a panic.
#[must_use = "dropping it closes the connection; `release` gives it back"]
pub struct Pooled<A>(Lease, PhantomData<fn() -> A>);

impl<A: Adapter> Pooled<A> {
    /// `None` if it is of another adapter.
    pub(crate) fn new(lease: Lease) -> Option<Self> {
        (&**lease as &dyn Any).is::<Custom<A>>().then_some(Self(lease, PhantomData))
    }

    /// Gives the connection back for other runs. No request may be under way on it.
    pub fn release(self) {
        self.0.release();
    }
}

impl<A: Adapter> Deref for Pooled<A> {
    type Target = A::Connection;

    fn deref(&self) -> &A::Connection {
        &(&**self.0 as &dyn Any).downcast_ref::<Custom<A>>().expect("`new` checked").connection
    }
}

impl<A: Adapter> DerefMut for Pooled<A> {
    fn deref_mut(&mut self) -> &mut A::Connection {
        &mut (&mut **self.0 as &mut dyn Any).downcast_mut::<Custom<A>>().expect("`new` checked").connection
    }
}
