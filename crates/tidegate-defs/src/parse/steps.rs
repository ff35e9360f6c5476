//! A job's `steps`.

use super::Scope;
use super::field::Field;
use super::job::name;
use super::request::push_json;
use crate::body::{Body, Format};
use crate::steps::MAX_STEPS;
use crate::{Mistake, Name, Step, Steps, Target, Template, When, nearest};

/// A step whose `after` is still names.
struct Draft<'a> {
    owner: Field<'a>,
    step: Step,
    after: Vec<(Field<'a>, &'a str)>,
    input: Option<Field<'a>>,
}

pub(super) fn read(field: Field, scope: &Scope) -> Option<Steps> {
    let items = field.items();
    if !(1..=MAX_STEPS).contains(&items.len()) {
        let fix = "a step's job can have steps of its own";
        return field.fail(format!("a job has from 1 to {MAX_STEPS} steps, not {}", items.len()), fix);
    }
    let drafts: Vec<_> = items.into_iter().map(|item| draft(item, scope)).collect();
    let drafts = sorted(drafts.into_iter().collect::<Option<_>>()?)?;
    let mut list: Vec<Step> = drafts.iter().map(|draft| draft.step.clone()).collect();
    let mut ancestors: Vec<Vec<bool>> = Vec::new();
    for Draft { step, input, .. } in &drafts {
        let is_before = |at: usize| step.after.iter().any(|before| *before == at || ancestors[*before][at]);
        let own: Vec<bool> = (0..list.len()).map(is_before).collect();
        for name in step.input.iter().flat_map(|body| body.template().steps_read()) {
            let read =
                |(at, step): &(usize, &mut Step)| own[*at] && name.is_none_or(|name| step.name == name);
            if list.iter_mut().enumerate().filter(read).map(|(_, step)| step.is_read = true).count() == 0 {
                let cause =
                    format!("step {} does not come after `steps.{}`", step.name, name.unwrap_or("NAME"));
                (*input)?.fail::<()>(cause, "add it to `after`; write steps['a-b'] for a name with a dash");
            }
        }
        ancestors.push(own);
    }
    let source = toml::Table::from_iter([("steps".into(), field.to_toml()?)]).to_string();
    Some(Steps { list: list.into(), source: source.into() })
}

fn draft<'a>(owner: Field<'a>, scope: &Scope) -> Option<Draft<'a>> {
    if !owner.is_table() {
        return owner
            .fail("a step must be a table", "write it like { job = \"post\", after = [\"extract\"] }");
    }
    let mut fields = owner.table()?;
    let job = fields.require("job", "\"NAME\"").and_then(|field| scope.defined(field, Target::job));
    let name = fields.read("name", name);
    let after = fields.list("after", |field| Some((field, field.string()?)));
    let (when, input) = (fields.get("when"), fields.get("input"));
    fields.finish();
    let body = input.and_then(|field| {
        let mut template = Template::empty();
        push_json(field, &mut template, Field::template_with_steps)?;
        field.accept(Body::new(template, Format::Json))
    });
    let when = match when.and_then(|field| Some((field, field.choice()?))) {
        Some((field, When::Failed)) if after.is_empty() => {
            field.fail("this step would never run: no step is before it", "add `after`")
        }
        when => when.map(|(_, when)| when),
    };
    let (job, when) = (job?, when.unwrap_or_default());
    let step =
        Step { name: name.unwrap_or(job.clone()), job, after: Vec::new(), when, input: body, is_read: false };
    Some(Draft { owner, step, after, input })
}

/// In the order written, as far as `after` allows.
fn sorted(mut left: Vec<Draft>) -> Option<Vec<Draft>> {
    let names: Vec<Name> = left.iter().map(|draft| draft.step.name.clone()).collect();
    for (at, draft) in left.iter().enumerate() {
        if names[..at].contains(&draft.step.name) {
            return draft
                .owner
                .fail(format!("two steps are named {}", draft.step.name), "give each its own `name`");
        }
        if let Some((field, name)) =
            draft.after.iter().find(|(_, name)| !names.iter().any(|known| known == name))
        {
            let guess = nearest(name, names.iter().map(Name::as_str));
            let fix = guess.map_or_else(
                || format!("the steps are {}", names.join(", ")),
                |guess| format!("did you mean \"{guess}\"?"),
            );
            return field.accept(Err(Mistake::new(format!("there is no step {name:?}"), fix)));
        }
    }
    let mut done: Vec<Draft> = Vec::new();
    while !left.is_empty() {
        let places = |draft: &Draft| -> Option<Vec<usize>> {
            draft.after.iter().map(|(_, name)| done.iter().position(|each| each.step.name == *name)).collect()
        };
        let Some((at, after)) = left.iter().enumerate().find_map(|(at, draft)| Some((at, places(draft)?)))
        else {
            let names: Vec<&str> = left.iter().map(|draft| draft.step.name.as_str()).collect();
            let cause = format!("these steps wait for each other, so none would run: {}", names.join(", "));
            return left[0].owner.fail(cause, "remove one from another's `after`");
        };
        let mut draft = left.remove(at);
        draft.step.after = after;
        done.push(draft);
    }
    Some(done)
}
