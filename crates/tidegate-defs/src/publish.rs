//! What a `publish` job sends.

use crate::body::Body;
use crate::{Context, FillError, Template};

/// AMQP's short strings.
const LONGEST_NAME: usize = 255;
const LONGEST_TOPIC: usize = 65_535;

#[derive(Debug, Clone)]
pub struct Publish {
    pub(crate) to: Destination<Template>,
    pub(crate) body: Option<Body>,
    pub(crate) content_type: String,
    pub(crate) headers: Vec<(String, Template)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Destination<T = String> {
    /// If it is `mandatory`, a message that reaches no queue is an error.
    Exchange {
        exchange: String,
        routing_key: T,
        mandatory: bool,
    },
    Topic {
        topic: T,
        retain: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    pub to: Destination,
    pub body: String,
    pub content_type: String,
    pub headers: Vec<(String, String)>,
}

impl Publish {
    pub fn fill(&self, context: &Context) -> Result<Message, FillError> {
        let sized = |what: &str, text: String, sizes: std::ops::RangeInclusive<usize>| {
            let problem = || format!("must be {} to {} bytes long", sizes.start(), sizes.end());
            if sizes.contains(&text.len()) { Ok(text) } else { Err(FillError::unfit(what, problem())) }
        };
        let to = match &self.to {
            Destination::Exchange { exchange, routing_key, mandatory } => Destination::Exchange {
                exchange: exchange.clone(),
                routing_key: sized("the routing key", routing_key.fill(context)?, 0..=LONGEST_NAME)?,
                mandatory: *mandatory,
            },
            Destination::Topic { topic, retain } => {
                // A value is one level, unless it is the whole topic.
                let is_forbidden = |each: char| {
                    each.is_control() || "+#".contains(each) || each == '/' && !topic.is_one_hole()
                };
                topic.fill_present(context)?;
                let topic = topic.fill_without(context, is_forbidden, "a level of a topic")?;
                Destination::Topic { topic: sized("the topic", topic, 1..=LONGEST_TOPIC)?, retain: *retain }
            }
        };
        let body = self.body.as_ref().map_or(Ok(context.input.as_str().into()), |body| body.fill(context))?;
        let header = |(name, value): &(String, Template)| Ok((name.clone(), value.fill(context)?));
        let headers = self.headers.iter().map(header).collect::<Result<_, _>>()?;
        Ok(Message { to, body, content_type: self.content_type.clone(), headers })
    }
}
