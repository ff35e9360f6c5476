//! A crontab: each line becomes a job, with the variables that are set above it.

mod command;
mod line;

use line::{Entry, Line};
use toml_edit::{InlineTable, Table};

use crate::old::Old;
use crate::output::{Output, first_mistake, set};
use crate::{ImportError, Options, Verdict, base_name, stem};

struct Crontab<'a> {
    file: &'a str,
    options: &'a Options,
    env: InlineTable,
    shell: Option<&'a str>,
    home: Option<&'a str>,
    zone: Option<&'a str>,
    has_unzoned_jobs: bool,
    has_homeless_jobs: bool,
}

pub(crate) fn read(
    file: &str,
    text: &str,
    options: &Options,
    output: &mut Output,
) -> Result<(), ImportError> {
    let lines: Vec<(usize, Line)> = (1..)
        .zip(text.lines())
        .filter_map(|(number, text)| Some((number, line::parse(text, options.system)?)))
        .collect();
    if lines.is_empty() {
        output.remark(file, "the file", Verdict::NotNeeded, "it has only comments and blank lines");
    } else if lines.iter().all(|(_, line)| matches!(line, Line::Unknown)) {
        return Err(ImportError::unknown_format(file));
    }
    let mut crontab = Crontab {
        file,
        options,
        env: InlineTable::new(),
        shell: None,
        home: None,
        zone: None,
        has_unzoned_jobs: false,
        has_homeless_jobs: false,
    };
    for (number, line) in lines {
        let place = format!("line {number}");
        match line {
            Line::Variable { name, value } => crontab.variable(&place, name, value, output),
            Line::Entry(entry) => crontab.job(&place, &entry, output),
            Line::Incomplete | Line::Unknown => {
                let user = if options.system { ", a user" } else { "" };
                let detail =
                    format!("left out: it is neither NAME=VALUE nor five time fields{user} and a command");
                output.remark(file, &place, Verdict::NeedsPerson, detail);
            }
        }
    }
    if crontab.has_unzoned_jobs {
        let detail =
            "cron used its machine's zone, and these schedules are in UTC; give --zone if that differs";
        output.remark(file, "time zone", Verdict::NeedsPerson, detail);
    }
    if crontab.has_homeless_jobs {
        let detail = "cron ran commands in their user's home, and Tidegate runs them in the definitions' \
                      folder; set `dir` on those with relative paths";
        output.remark(file, "working directory", Verdict::NeedsPerson, detail);
    }
    Ok(())
}

impl<'a> Crontab<'a> {
    fn variable(&mut self, place: &str, name: &'a str, value: &'a str, output: &mut Output) {
        let old = Old::new(self.file, place, name, value);
        let given = Some(value).filter(|value| !value.is_empty());
        match name {
            "CRON_TZ" => {
                self.zone = given;
                return match given.map(tidegate_defs::zone) {
                    Some(Err(mistake)) => output.needs_person(&old, mistake.to_string()),
                    _ => output.mapped(&old, "the `zone` of the schedules below it"),
                };
            }
            "RANDOM_DELAY" => {
                return output.needs_person(&old, "ticks are on time; to spread the load, give the jobs a gate");
            }
            "MAILTO" if given.is_some() => output.needs_person(
                &old,
                format!("Tidegate mails nothing to {value}: read `tidegate logs`, or start a job on failure events"),
            ),
            "MAILTO" | "MAILFROM" | "CONTENT_TYPE" | "CONTENT_TRANSFER_ENCODING" => {
                output.not_needed(&old, "Tidegate sends no mail");
            }
            "SHELL" => {
                self.shell = given;
                output.mapped(&old, "runs the commands below it");
            }
            "HOME" => {
                self.home = given;
                output.mapped(&old, "the `dir` of the jobs below it, and in their `env`");
            }
            _ if ["cron_tz", "mailto", "shell"].contains(&old.key.as_str()) => output.needs_person(
                &old,
                format!("only put in `env`: cron obeys {} in capitals alone", name.to_uppercase()),
            ),
            _ => output.mapped(&old, "in the `env` of the jobs below it"),
        }
        // Cron hands its own variables to commands too. A value in `env` is a template.
        self.env.insert(name, value.replace("{{", "{{ '{{' }}").into());
    }

    fn job(&mut self, place: &str, entry: &Entry, output: &mut Output) {
        let program = command::program(entry.command);
        let name = output.name("job", &format!("{}-{}", stem(self.file), base_name(program)));
        let old = Old::new(self.file, place, &entry.when, "");
        let mut job = Table::new();
        command::write(&mut job, self.shell, entry.command);
        match self.schedule(&entry.when) {
            Ok(schedule) => {
                set(&mut job, "schedule", schedule);
                output.mapped(&old, format!("job {name}"));
            }
            Err(cause) => output.needs_person(&old, format!("job {name} has no schedule: {cause}")),
        }
        if command::is_cut_short(entry.command) {
            let detail = format!(
                "job {name} ends at its first %, as it did in cron, and the rest is stdin; write \\% for a plain one"
            );
            output.needs_person(&Old::new(self.file, place, "%", ""), detail);
        }
        if let Some(user) = entry.user {
            // Without it, a node that runs as root would give the command more rights than cron did.
            let shown = set(&mut job, "user", user);
            let detail = match user.contains(['/', '$', '=']) {
                true => format!("job {name} has {shown}; if the file has no user column, leave out --system"),
                false => {
                    format!("job {name} has {shown}, which needs a node that runs as root; or remove it")
                }
            };
            output.needs_person(&Old::new(self.file, place, "user", ""), detail);
        } else if program == "root" {
            let detail = format!("job {name} runs a program named root; if that is a user, give --system");
            output.needs_person(&Old::new(self.file, place, "user", ""), detail);
        }
        for variable in self.missed_variables(entry) {
            let detail =
                format!("job {name} reads it, and cron set it but Tidegate doesn't; add it to `env`");
            output.needs_person(&Old::new(self.file, place, variable, ""), detail);
        }
        for flag in &entry.flags {
            output.not_needed(&Old::new(self.file, place, flag, ""), "it only quietens cron's log or mail");
        }
        match self.home {
            Some(home) => drop(set(&mut job, "dir", home)),
            None => self.has_homeless_jobs = true,
        }
        if !self.env.is_empty() {
            set(&mut job, "env", self.env.clone());
        }
        output.define("job", &name, job);
    }

    /// Those that cron sets by itself, and that the command reads but won't get.
    fn missed_variables(&self, entry: &Entry) -> impl Iterator<Item = &'static str> {
        let is_read = |variable: &str| {
            let mut names = entry.command.split('$').skip(1).map(|rest| rest.trim_start_matches('{'));
            names.any(|rest| {
                rest.split(|each: char| !each.is_alphanumeric() && each != '_').next() == Some(variable)
            })
        };
        let lacked: &[&str] = if entry.user.is_some() { &["SHELL"] } else { &["SHELL", "LOGNAME", "USER"] };
        lacked.iter().copied().filter(move |variable| is_read(variable) && !self.env.contains_key(variable))
    }

    fn schedule(&mut self, when: &str) -> Result<InlineTable, String> {
        let lower = when.to_lowercase();
        let cron = match lower.as_str() {
            "@reboot" => return Err("nothing ticks at boot; submit it from a service manager".into()),
            "@midnight" => "@daily",
            "@annually" => "@yearly",
            other => other,
        };
        let zone = self.zone.or(self.options.zone.as_deref());
        let keys =
            [("cron", Some(cron)), ("zone", zone), ("overlap", Some("allow")), ("missed", Some("skip"))];
        let schedule: InlineTable = keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        // One line that can't be scheduled shouldn't cost the rest of the file.
        if let Some(cause) = first_mistake(&format!("[job.trial]\nworker = true\nschedule = {schedule}")) {
            return Err(cause);
        }
        self.has_unzoned_jobs |= zone.is_none();
        Ok(schedule)
    }
}
