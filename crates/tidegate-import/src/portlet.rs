//! WebSphere Portal's `portlet.xml`: a portlet with load monitoring becomes a route.

use roxmltree::Node;
use toml_edit::{InlineTable, Table, Value};

use crate::old::{Old, milliseconds};
use crate::output::{Output, set};
use crate::{Verdict, xml};

const MOST: &str = "com.ibm.wps.pe.plm.maxrequest";
const LEAST: &str = "com.ibm.wps.pe.plm.minrequest";
const AVERAGE: &str = "com.ibm.wps.pe.plm.average.time.processing";
const SAMPLES: i64 = 50;

/// False if the file is of another format.
pub(crate) fn read(file: &str, root: Node, output: &mut Output) -> bool {
    if !xml::is(root, "portlet-app") {
        return false;
    }
    for element in xml::elements(root) {
        match xml::is(element, "portlet") {
            true => portlet(file, element, output),
            false => output.remark(file, xml::name(element), Verdict::NotNeeded, "it is not about load"),
        }
    }
    true
}

fn portlet(file: &str, portlet: Node, output: &mut Output) {
    let title = xml::text_of(portlet, "portlet-name");
    let mut found: [Option<Old>; 3] = Default::default();
    let mut others = Vec::new();
    for element in xml::elements(portlet).filter(|each| !xml::is(*each, "portlet-name")) {
        if xml::is(element, "init-param") {
            output.unknown(&Old::new(
                file,
                &title,
                &format!("init-param {}", xml::text_of(element, "name")),
                "",
            ));
        } else if xml::is(element, "portlet-preferences") {
            xml::elements(element).for_each(|each| preference(file, &title, each, &mut found, output));
        } else {
            others.push(xml::name(element));
        }
    }
    if !others.is_empty() {
        others.dedup();
        output.not_needed(&Old::new(file, &title, &others.join(", "), ""), "not about load");
    }
    let owner = Old::new(file, "", &format!("portlet {title}"), "");
    if found.iter().all(Option::is_none) {
        return output.not_needed(&owner, "it has no load monitoring, so it gets no route");
    }
    let name = output.name("route", &title);
    let detail = "for a tower layer; to proxy it, replace `layer` with `path` and `upstream`";
    output.needs_person(&owner, format!("route {name} is {detail}"));
    let [most, least, average] = found;
    let mut route = Table::new();
    set(&mut route, "layer", true);
    concurrency(&mut route, most, least, output);
    if let Some(old) = average
        && let Some(time) = old.number(1, output)
    {
        let keys: [(_, Value); 3] = [
            ("average_time", milliseconds(time).into()),
            ("samples", SAMPLES.into()),
            ("reopen_after", "manual".into()),
        ];
        output.mapped(&old, set(&mut route, "breaker", InlineTable::from_iter(keys)));
    }
    output.define("route", &name, route);
}

fn preference(file: &str, title: &str, element: Node, found: &mut [Option<Old>; 3], output: &mut Output) {
    let name = if xml::is(element, "preference") {
        xml::text_of(element, "name")
    } else {
        xml::name(element).into()
    };
    let values: Vec<String> =
        xml::elements(element).filter(|each| xml::is(*each, "value")).map(xml::text).collect();
    let old = Old::new(file, title, &name, &values.join(", "));
    match [MOST, LEAST, AVERAGE].iter().position(|key| *key == old.key) {
        None => output.unknown(&old),
        Some(index) if found[index].is_some() => {
            output.needs_person(&old, "it is set twice; the first is used")
        }
        Some(index) => found[index] = Some(old),
    }
}

fn concurrency(route: &mut Table, most: Option<Old>, least: Option<Old>, output: &mut Output) {
    let Some((old, limit)) = most.and_then(|old| old.number(1, output).map(|limit| (old, limit))) else {
        if let Some(least) = least {
            output.needs_person(&least, "left out: it does nothing without a maxrequest");
        }
        return;
    };
    let shown = set(route, "concurrency", output.for_domain(limit)) + &output.domain_note();
    let manual = set(route, "reopen_at", "manual");
    let Some(least) = least else { return output.mapped(&old, format!("{manual} and {shown}")) };
    output.mapped(&old, shown);
    let whole = output.for_domain(limit);
    match least.number(0, output).map(|count| output.for_domain(count)) {
        Some(count) if count < whole => output.mapped(&least, set(route, "reopen_at", count)),
        Some(_) => {
            output.needs_person(&least, format!("it is not below maxrequest, so the route has {manual}"))
        }
        None => {}
    }
}
