//! A `[source.NAME]` table.

use std::time::Duration;

use globset::{GlobBuilder, GlobSet};

use super::field::{Field, Fields};
use super::{Scope, connection, job};
use crate::{
    After, Directory, EventFilter, EventKind, Feed, Format, Json, Mistake, Protocol, Source, Target,
    VariantNames,
};

/// Every field that an event has.
const AN_EVENT: &str = r#"{"id": 1, "at": "2030-01-31T09:00:00Z", "type": "run.failed", "subject": "job/a",
    "run": 1, "key": "k", "user": "u", "node": "n", "cause": "c", "message": "m", "output": "o"}"#;
const FEEDS: [&str; 5] = ["events", "queue", "topic", "directory", "query"];
const FASTEST_POLL: Duration = Duration::from_millis(10);

pub(super) fn read<'a>(owner: Field<'a>, mut fields: Fields<'a>, scope: &Scope) -> Option<Source> {
    let job = fields.require("job", "\"import\"").and_then(|job| scope.defined(job, Target::job));
    let fix = "add one of queue, topic, directory, query or events";
    let what = fields.one_of(&FEEDS, || Mistake::new(format!("source {} reads nothing", owner.key), fix));
    let Some(what) = what else {
        fields.finish_knowing(&["connection", "format", "after", "id", "subjects"]);
        return None;
    };
    let mut source = Source {
        name: owner.key.into(),
        job: job.clone().unwrap_or_default(),
        feed: Feed::Events(EventFilter::default()),
        connection: None,
        nodes: Vec::new(),
        format: Format::Json,
        envelope: false,
        id: None,
        poll_min: Duration::from_secs(2),
        poll_max: Duration::from_secs(10),
        table: owner.to_table(),
    };
    let feed = match what.key {
        "events" => events(what, owner, &mut fields, &source, scope),
        _ => outside(what, &mut fields, &mut source, scope),
    };
    fields.finish();
    job.and(Some(Source { feed: feed?, ..source }))
}

fn events(types: Field, owner: Field, fields: &mut Fields, source: &Source, scope: &Scope) -> Option<Feed> {
    let subjects = fields.list("subjects", |field| field.accept(EventFilter::read_subject(field.string()?)));
    if types.items().is_empty() {
        return types.fail("`events` is empty", "list some types, or write \"*\" for all");
    }
    let read = |field: Field| field.accept(EventFilter::read_type(field.string()?));
    let types = types.items().into_iter().filter_map(read).collect();
    let mut filter = EventFilter { types, subjects: Vec::new() };
    let kind = EventKind::VARIANTS.iter().find(|kind| filter.admits(kind, "")).unwrap_or(&"");
    let event = Json::parse(&AN_EVENT.replace("run.failed", kind)).expect("it is valid");
    filter.subjects = subjects;
    if let Some(error) = scope.definitions.jobs.get(&source.job).and_then(|job| job.place(&event, None).err())
    {
        let fix =
            "the input is the event: id, at, type, subject, run, key, user, node, cause, message and output";
        owner.report_key(Mistake::new(format!("the source's runs would be refused: {error}"), fix));
    }
    Some(Feed::Events(filter))
}

fn outside(what: Field, fields: &mut Fields, source: &mut Source, scope: &Scope) -> Option<Feed> {
    let protocols: &[Protocol] = match what.key {
        "queue" => &[Protocol::Amqp],
        "topic" => &[Protocol::Mqtt],
        "query" => &[Protocol::Postgres, Protocol::Mysql],
        _ => &[Protocol::Ftp, Protocol::Sftp],
    };
    let is_directory = what.key == "directory";
    let named =
        if is_directory { fields.get("connection") } else { fields.require("connection", "\"main\"") };
    source.connection = named.and_then(|field| connection::named(field, what.key, protocols, scope));
    source.nodes = fields.list("nodes", job::name);
    if what.key != "query" {
        let format = fields.read("format", |field| match field.choice()? {
            Format::Path if !is_directory => {
                field.fail("only a file has a path", "use \"json\", \"text\" or \"base64\"")
            }
            format => Some(format),
        });
        source.format = format.unwrap_or(Format::Json);
        source.envelope = fields.read("envelope", Field::boolean).unwrap_or(false);
    }
    if !is_directory {
        source.id = fields.read("id", |field| match source.format {
            Format::Json => field.filled().map(Into::into),
            _ => field.fail("`id` names a field of a JSON message", "remove it, or set format = \"json\""),
        });
    }
    if is_directory || what.key == "query" {
        polling(fields, source);
    }
    match what.key {
        "queue" => what.short_text().map(|queue| Feed::Queue(queue.into())),
        "topic" => {
            let client_id = fields.read("client_id", Field::short_text).map(Into::into);
            Some(Feed::Topic { filter: topic_filter(what)?, client_id })
        }
        "query" => {
            source.id.get_or_insert_with(|| "id".into());
            let after = fields.read("after", |field| match field.filled()?.contains(['$', '?']) {
                true => super::work::statement(field),
                false => field.fail(
                    "`after` must be a statement that takes the row's id",
                    "write it like \"DELETE FROM outbox WHERE id = $1\", with ? on MySQL; without it rows are kept",
                ),
            });
            Some(Feed::Query { statement: super::work::statement(what)?, after })
        }
        _ => directory(what, fields, source, named.is_none(), scope).map(Feed::Directory),
    }
}

fn polling(fields: &mut Fields, source: &mut Source) {
    let [least, most] = ["poll_min", "poll_max"].map(|key| fields.get(key));
    let [low, high] = [least, most].map(|field| field?.duration_from(FASTEST_POLL));
    source.poll_min = low.unwrap_or(source.poll_min.min(high.unwrap_or(Duration::MAX)));
    source.poll_max = high.unwrap_or(source.poll_max.max(source.poll_min));
    if let Some(most) = most.filter(|_| source.poll_max < source.poll_min) {
        most.fail::<()>("`poll_max` is below `poll_min`", "swap them");
    }
}

fn topic_filter(field: Field) -> Option<String> {
    let filter = field.filled()?;
    let levels = filter.strip_suffix("/#").or(filter.strip_prefix('#').filter(|rest| rest.is_empty()));
    if levels.unwrap_or(filter).split('/').any(|level| level != "+" && level.contains(['+', '#', '\0'])) {
        return field.fail(
            "a wildcard must be a whole level, and `#` the last",
            "write it like \"plant/+/alarms/#\"",
        );
    }
    Some(filter.into())
}

fn directory(
    field: Field,
    fields: &mut Fields,
    source: &mut Source,
    is_local: bool,
    scope: &Scope,
) -> Option<Directory> {
    let is_left = source.format == Format::Path;
    let after = fields.read("after", |field| match field.choice()? {
        After::Move | After::Delete if is_left => field.fail(
            "with format = \"path\" the file must stay until the job has read it",
            "remove `after`, and have the job move or delete the file",
        ),
        after => Some(after),
    });
    let globs = fields.list("pattern", |field| {
        let glob = GlobBuilder::new(field.filled()?).case_insensitive(true).build();
        field.accept(glob.map_err(|error| Mistake::new(error.to_string(), "write it like \"*.csv\"")))
    });
    let settle = fields.read("settle", |field| field.duration_from(FASTEST_POLL));
    let marker = fields.read("marker", Field::filled).map(Into::into);
    let move_to = fields.read("move_to", Field::filled).unwrap_or("done").into();
    let mut path = field.filled()?.to_owned();
    if is_local {
        path = scope.sources.folder.join(path).components().as_path().to_string_lossy().into();
        source.table.insert("directory".into(), path.clone().into());
    }
    let inbox = std::path::Path::new(&path);
    if inbox.join(&move_to) == inbox {
        return field.fail("`move_to` is the directory itself", "name another, or set after = \"keep\"");
    }
    let patterns =
        GlobSet::new(&globs).map_err(|error| Mistake::new(error.to_string(), "use fewer patterns"));
    Some(Directory {
        path,
        patterns: Some(field.accept(patterns)?).filter(|_| !globs.is_empty()),
        settle: settle.unwrap_or(Duration::from_secs(5)),
        marker,
        after: after.unwrap_or(if is_left { After::Keep } else { After::Move }),
        move_to,
    })
}
