//! A `[source.NAME]` table.

use super::Scope;
use super::field::{Field, Fields};
use crate::{EventFilter, Json, Mistake, Source, Target};

/// Every field that an event has.
const AN_EVENT: &str = r#"{"id": 1, "at": "2030-01-31T09:00:00Z", "type": "run.failed", "subject": "job/a",
    "run": 1, "key": "k", "user": "u", "node": "n", "cause": "c", "message": "m", "output": "o"}"#;

pub(super) fn read<'a>(owner: Field<'a>, mut fields: Fields<'a>, scope: &Scope) -> Option<Source> {
    let job = fields.require("job", "\"alert\"");
    let types = fields.require("events", "[\"run.failed\", \"gate.*\"]");
    let subjects = fields.list("subjects", |field| field.accept(EventFilter::read_subject(field.string()?)));
    fields.finish();
    let (job, types) = (job?, types?);
    if types.items().is_empty() {
        return types.fail("`events` is empty", "list some types, or write \"*\" for all");
    }
    let read = |field: Field| field.accept(EventFilter::read_type(field.string()?));
    let types = types.items().into_iter().filter_map(read).collect();
    let name = scope.defined(job, Target::job)?;
    let event = Json::parse(AN_EVENT).expect("it is valid");
    if let Some(error) = scope.definitions.jobs.get(&name).and_then(|job| job.place(&event, None).err()) {
        let fix =
            "the input is the event: id, at, type, subject, run, key, user, node, cause, message and output";
        owner.report_key(Mistake::new(format!("the source's runs would be refused: {error}"), fix));
    }
    Some(Source {
        name: owner.key.into(),
        job: name,
        events: EventFilter { types, subjects },
        table: owner.to_table(),
    })
}
