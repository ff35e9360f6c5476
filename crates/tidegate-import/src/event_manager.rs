//! The Event Manager of Business Process Manager: each queue becomes a gate, with a job that passes it.

use roxmltree::Node;
use toml_edit::{Array, Table};

use crate::old::{Old, milliseconds};
use crate::output::{Output, set};
use crate::{base_name, xml};

/// With the capacities that they are usually installed with.
const QUEUES: [(&str, i64); 3] = [("async-queue", 10), ("bpd-queue", 40), ("system-queue", 10)];
const USUAL_RETRIES: i64 = 5;
const USUAL_EXPIRATION_MS: i64 = 240_000;

#[derive(Default)]
pub(crate) struct Scheduler {
    /// The first file that was read, for remarks on what no file sets.
    file: Option<String>,
    settings: Vec<Old>,
}

impl Scheduler {
    /// False if the file is of another format.
    pub fn read(&mut self, file: &str, root: Node, output: &mut Output) -> bool {
        let is_known =
            xml::is(root, "scheduler") || root.descendants().any(|each| xml::is(each, "event-manager"));
        if is_known {
            self.file.get_or_insert_with(|| file.into());
            self.walk(file, root, output);
        }
        is_known
    }

    fn walk(&mut self, file: &str, element: Node, output: &mut Output) {
        if xml::is(element, "scheduler") {
            let settings =
                xml::elements(element).map(|each| Old::new(file, "", xml::name(each), &xml::text(each)));
            self.settings.extend(settings);
        } else if xml::is(element, "properties")
            || element.descendants().any(|each| xml::is(each, "event-manager"))
        {
            xml::elements(element).for_each(|each| self.walk(file, each, output));
        } else {
            output.unknown(&Old::new(file, "", xml::name(element), ""));
        }
    }

    pub fn write(mut self, output: &mut Output) {
        let Some(file) = self.file.clone() else { return };
        self.keep_winners(output);
        let mut job = Table::new();
        set(&mut job, "worker", true);
        let (old, retries) = self.take(&file, "re-execute-limit", 0, USUAL_RETRIES, output);
        output.mapped(&old, set(&mut job, "attempts", retries + 1) + ", which counts the first try");
        let (old, expiration) = self.take(&file, "heartbeat-expiration", 1000, USUAL_EXPIRATION_MS, output);
        output.mapped(&old, set(&mut job, "lost_after", milliseconds(expiration)));

        let mut jobs = Vec::new();
        for (queue, usual) in QUEUES {
            let (old, capacity) = self.take(&file, &format!("{queue}-capacity"), 1, usual, output);
            let mut gate = Table::new();
            let shown = set(&mut gate, "concurrency", output.for_domain(capacity));
            output.mapped(&old, format!("gate {queue}: {shown}{}", output.domain_note()));
            jobs.push(define(queue, gate, job.clone(), output));
        }
        let mut gate = Table::new();
        set(&mut gate, "ordered", true);
        jobs.push(define("sync-queue", gate, job, output));
        let detail = format!(
            "workers must do the tasks of jobs {}; give each run of the last its queue's name as the key",
            jobs.join(", ")
        );
        output.needs_person(&Old::new(&file, "", "tasks", ""), detail);
        let has_own_threads =
            self.settings.iter().any(|old| old.key == "use-was-work-manager" && old.is("false"));
        self.settings.iter().for_each(|old| remark(old, has_own_threads, output));
    }

    /// The server reads its files by the numbers in their names, so that `100Custom.xml` has the last word.
    fn keep_winners(&mut self, output: &mut Output) {
        self.settings.sort_by_key(|old| {
            let digits = base_name(&old.file).split(|each: char| !each.is_ascii_digit()).next();
            digits.and_then(|digits| digits.parse::<u32>().ok()).unwrap_or(u32::MAX)
        });
        for old in std::mem::take(&mut self.settings) {
            if let Some(index) = self.settings.iter().position(|earlier| earlier.key == old.key) {
                output.not_needed(
                    &self.settings.remove(index),
                    format!("a later value, in {}, wins", old.file),
                );
            }
            self.settings.push(old);
        }
    }

    fn take(&mut self, file: &str, key: &str, least: i64, usual: i64, output: &mut Output) -> (Old, i64) {
        let given =
            self.settings.iter().position(|old| old.key == key).map(|index| self.settings.remove(index));
        let read = given.and_then(|old| old.number(least, output).map(|number| (old, number)));
        read.unwrap_or_else(|| (Old::new(file, "", &format!("{key} (default)"), ""), usual))
    }
}

fn define(queue: &str, gate: Table, mut job: Table, output: &mut Output) -> String {
    let (gate_name, job_name) =
        (output.name("gate", queue), output.name("job", &queue.replace("queue", "task")));
    set(&mut job, "gates", Array::from_iter([&gate_name]));
    output.define("gate", &gate_name, gate);
    output.define("job", &job_name, job);
    job_name
}

fn remark(old: &Old, has_own_threads: bool, output: &mut Output) {
    let value = &old.value;
    match old.key.as_str() {
        "sync-queue-capacity" => output.not_needed(old, "it only says how many tasks are loaded ahead"),
        "kick-on-schedule" => output.not_needed(old, "a run starts as soon as it may"),
        key if key.starts_with("loader-") => output.not_needed(old, "nothing polls for runs"),
        "heartbeat-period" | "reaper-period" => {
            output.not_needed(old, "`lost_after` alone says when work is lost")
        }
        "max-thread-pool-size" if has_own_threads => {
            output.needs_person(old, format!("start each node with `serve --slots {value}`"));
        }
        "max-thread-pool-size" => output.needs_person(
            old,
            format!("if use-was-work-manager was false, start each node with `serve --slots {value}`"),
        ),
        "min-thread-pool-size" => output.not_needed(old, "an idle slot costs nothing"),
        "use-was-work-manager" if has_own_threads => {
            output.not_needed(old, "a node always has its own slots")
        }
        "use-was-work-manager" | "was-work-manager" => {
            output.needs_person(old, "give `serve --slots` the work manager's number of threads");
        }
        "start-paused" if old.is("false") => output.not_needed(old, "a node starts unpaused"),
        "start-paused" => output.needs_person(old, "start the node with `serve --paused`"),
        "name" => output.needs_person(old, format!("start the node with `serve --node {value}`")),
        _ => output.unknown(old),
    }
}
