//! What an `http` job sends.

use http::{HeaderName, HeaderValue, Method};

use crate::body::Body;
use crate::{Address, Context, FillError, Secret, Template, Text};

#[derive(Debug, Clone)]
pub struct Request {
    pub address: Address,
    pub method: Method,
    pub headers: Vec<(HeaderName, Text)>,
    pub content_type: HeaderValue,
    pub(crate) body: Option<Body>,
    /// The key of a Standard Webhooks signature.
    pub sign: Option<Secret>,
    /// Ranges of statuses that are worth another attempt.
    pub(crate) retry_statuses: Vec<(u16, u16)>,
    pub retry_network_errors: bool,
}

impl Request {
    /// Without a `body` it is the input, for methods that carry one.
    pub fn fill_body(&self, context: &Context) -> Result<Option<String>, FillError> {
        match &self.body {
            Some(body) => body.fill(context).map(Some),
            None if matches!(self.method, Method::GET | Method::HEAD | Method::DELETE) => Ok(None),
            None => Ok(Some(context.input.as_str().into())),
        }
    }

    pub fn fill_header(template: &Template, context: &Context) -> Result<String, FillError> {
        template.fill_without(context, |each| each.is_ascii_control() && each != '\t', "a header")
    }

    pub fn retries_status(&self, status: u16) -> bool {
        self.retry_statuses.iter().any(|(low, high)| (*low..=*high).contains(&status))
    }

    pub(crate) fn check(&self, context: &Context) -> Result<(), FillError> {
        if let Address::Template(url) = &self.address {
            url.fill(context)?;
        }
        for (_, value) in &self.headers {
            if let Text::Template(template) = value {
                Self::fill_header(template, context)?;
            }
        }
        self.body.as_ref().map_or(Ok(()), |body| body.fill(context).map(drop))
    }
}
