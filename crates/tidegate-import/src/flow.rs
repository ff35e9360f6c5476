//! Integration Bus and App Connect: a message flow becomes a job, with its policy laid over its own values.

use roxmltree::Node;
use toml_edit::Table;

use crate::old::{Old, seconds};
use crate::output::{Output, set};
use crate::{stem, xml};

const INSTANCES: &str = "additionalinstances";

/// A flow or a policy.
struct Owner {
    file: String,
    name: String,
    settings: Vec<Old>,
}

#[derive(Default)]
pub(crate) struct Flows {
    flows: Vec<Owner>,
    policies: Vec<Owner>,
}

impl Flows {
    /// False if the file is of another format.
    pub fn read(&mut self, file: &str, root: Node, output: &mut Output) -> bool {
        match xml::name(root).to_lowercase().as_str() {
            "broker" => xml::elements(root).for_each(|each| self.deployed(file, each, output)),
            "policies" => xml::elements(root).for_each(|each| self.policy(file, each, output)),
            "policy" if xml::attribute(root, "policyType").is_some() => self.policy(file, root, output),
            "policy" => xml::elements(root).for_each(|each| self.policy(file, each, output)),
            _ => return false,
        }
        true
    }

    fn deployed(&mut self, file: &str, element: Node, output: &mut Output) {
        let name = xml::attribute(element, "name").unwrap_or(xml::name(element));
        let property = |node| {
            let uri = xml::attribute(node, "uri").unwrap_or(xml::name(node));
            let key = uri
                .split_once('#')
                .filter(|(flow, _)| flow.eq_ignore_ascii_case(name))
                .map_or(uri, |(_, key)| key);
            Old::new(file, name, key, xml::attribute(node, "override").unwrap_or_default())
        };
        let settings: Vec<Old> = xml::elements(element).map(property).collect();
        if xml::is(element, "CompiledMessageFlow") {
            return self.flows.push(Owner { file: file.into(), name: name.into(), settings });
        }
        if settings.is_empty() {
            output.not_needed(&Old::new(file, "", name, ""), "it has no properties");
        }
        for old in settings {
            match old.key.as_str() {
                _ if old.value.is_empty() => output.not_needed(&old, "it has no value"),
                "startmode" => start_mode(&old, output),
                _ => output.unknown(&old),
            }
        }
    }

    fn policy(&mut self, file: &str, element: Node, output: &mut Output) {
        let name = xml::attribute(element, "policyName").unwrap_or(stem(file));
        let kind = xml::attribute(element, "policyType").unwrap_or(xml::name(element));
        if !kind.eq_ignore_ascii_case("WorkloadManagement") {
            return output
                .needs_person(&Old::new(file, name, kind, ""), "left out: it is not a workload policy");
        }
        let settings =
            xml::elements(element).map(|each| Old::new(file, name, xml::name(each), &xml::text(each)));
        self.policies.push(Owner { file: file.into(), name: name.into(), settings: settings.collect() });
    }

    pub fn write(self, output: &mut Output) {
        let mut is_attached = vec![false; self.policies.len()];
        for flow in &self.flows {
            let (links, own): (Vec<&Old>, _) =
                flow.settings.iter().partition(|old| old.key == "wlmpolicy" && !old.value.is_empty());
            let attached: Vec<usize> =
                links.into_iter().filter_map(|link| self.attached(link, output)).collect();
            attached.iter().for_each(|index| is_attached[*index] = true);
            let settings = attached.iter().flat_map(|index| &self.policies[*index].settings).chain(own);
            job(flow, "a worker or handler must do the flow's work", settings, output);
        }
        for (policy, _) in self.policies.iter().zip(is_attached).filter(|(_, is_attached)| !is_attached) {
            let advice =
                "no flow that was imported has this policy, so copy its keys to the jobs that need them";
            job(policy, advice, &policy.settings, output);
        }
    }

    /// A link is like `{Project}:Name`, or a path that ends in the name.
    fn attached(&self, link: &Old, output: &mut Output) -> Option<usize> {
        let name = link.value.rsplit([':', '/']).next().unwrap_or_default();
        let mut named =
            (0..self.policies.len()).filter(|index| self.policies[*index].name.eq_ignore_ascii_case(name));
        let first = named.next();
        match first.map(|index| &self.policies[index].file) {
            None => {
                output.needs_person(link, format!("policy {name} is missing; import its file with this one"))
            }
            Some(file) if named.next().is_some() => {
                output.needs_person(
                    link,
                    format!("several policies are named {name}; the one in {file} is used"),
                );
            }
            Some(file) => {
                output.mapped(link, format!("the values of policy {name}, in {file}, win over the flow's"))
            }
        }
        first
    }
}

/// Of two `settings` with one key, the first that has a value wins.
fn job<'a>(owner: &Owner, advice: &str, settings: impl IntoIterator<Item = &'a Old>, output: &mut Output) {
    let name = output.name("job", &owner.name);
    output
        .needs_person(&Old::new(&owner.file, "", &owner.name, ""), format!("it became job {name}; {advice}"));
    let mut winners: Vec<&Old> = Vec::new();
    for old in settings {
        match winners.iter().find(|winner| winner.key == old.key) {
            _ if old.value.is_empty() => output.not_needed(old, "it has no value"),
            Some(winner) => output.not_needed(old, format!("{}, in {}, wins", winner.label, winner.file)),
            None => winners.push(old),
        }
    }
    let mut job = Table::new();
    set(&mut job, "worker", true);
    let usual = set(&mut job, "concurrency", output.for_domain(1));
    if !winners.iter().any(|old| old.key == INSTANCES) {
        let old = Old::new(&owner.file, &owner.name, "additionalInstances (default)", "");
        output.mapped(&old, format!("job {name}: {usual}{}", output.domain_note()));
    }
    // The action is judged by whether there is a timeout.
    winners.sort_by_key(|old| old.key == "processingtimeoutaction");
    for old in winners {
        if let Some(shown) = setting(&mut job, old, output) {
            output.mapped(old, format!("job {name}: {shown}"));
        }
    }
    output.define("job", &name, job);
}

/// Gives what it wrote, or else remarks on why it wrote nothing.
fn setting(job: &mut Table, old: &Old, output: &mut Output) -> Option<String> {
    match old.key.as_str() {
        "maximumratemsgspersec" => return rate(job, "rate", old, output),
        "notificationthresholdmsgspersec" => return rate(job, "notify_rate", old, output),
        INSTANCES => {
            let instances = old.number(0, output)? + 1;
            return Some(set(job, "concurrency", output.for_domain(instances)) + &output.domain_note());
        }
        "processingtimeoutsec" => {
            return Some(match old.number(0, output)? {
                0 => set(job, "timeout", "never"),
                count => {
                    let shown = set(job, "timeout", seconds(count));
                    // The old default only tells, where Tidegate's stops the attempt.
                    set(job, "on_timeout", "notify");
                    shown
                }
            });
        }
        "processingtimeoutaction" if !job.contains_key("on_timeout") => {
            output.not_needed(old, "there is no timeout");
        }
        "processingtimeoutaction" if old.is("none") => return Some(set(job, "on_timeout", "notify")),
        "processingtimeoutaction" if old.is("restartExecutionGroup") => {
            return Some(set(job, "on_timeout", "restart"));
        }
        "processingtimeoutaction" => {
            output.needs_person(
                old,
                format!("{:?} is not a known action, so a timeout only notifies", old.value),
            );
        }
        "commitcount" | "commitinterval" => output.not_needed(old, "writes to the store batch by themselves"),
        "startinstanceswhenflowstarts" => output.not_needed(old, "there are no threads to start ahead"),
        "startmode" => start_mode(old, output),
        _ => output.unknown(old),
    }
    None
}

fn rate(job: &mut Table, key: &str, old: &Old, output: &mut Output) -> Option<String> {
    Some(match old.number(0, output)? {
        // There 0 turns it off, and here it would close the job.
        0 => set(job, key, "unlimited"),
        count => set(job, key, format!("{}/s", output.for_domain(count))) + &output.domain_note(),
    })
}

fn start_mode(old: &Old, output: &mut Output) {
    match old.is("maintained") {
        true => output.not_needed(old, "a pause always survives a restart"),
        false => output.needs_person(
            old,
            format!(
                "there is no {:?} mode: a job stays as `pause` or `resume` left it, through restarts",
                old.value
            ),
        ),
    }
}
