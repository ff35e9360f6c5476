//! The values that may be secrets.

use super::Scope;
use super::field::Field;
use crate::{Secret, SecretPlace, Text};

pub(super) fn text(field: Field, scope: &Scope) -> Option<Text> {
    if field.is_table() {
        secret(field, scope).map(Text::Secret)
    } else {
        field.template().map(Text::Template)
    }
}

pub(super) fn secret(field: Field, scope: &Scope) -> Option<Secret> {
    let fix = "write { env = \"NAME\" } or { file = \"PATH\" }";
    if !field.is_table() {
        return field.fail(format!("`{}` is a secret, which definitions never hold", field.key), fix);
    }
    let mut fields = field.table()?;
    let (env, file) = (fields.get("env"), fields.get("file"));
    let prefix = fields.read("prefix", Field::string).unwrap_or_default().into();
    fields.finish();
    let place = match (env, file) {
        (Some(env), None) => SecretPlace::Env(env.string()?.into()),
        (None, Some(file)) => match file.string()?.split_once("{{") {
            None => SecretPlace::File(scope.sources.folder.join(file.string()?)),
            Some((folder, rest)) if folder.ends_with('/') && rest.replace(' ', "") == "run.key}}" => {
                SecretPlace::ByKey(scope.sources.folder.join(folder))
            }
            Some(_) => {
                return file.fail(
                    "a secret's path is not a template",
                    "for a file for each key, write \"FOLDER/{{ run.key }}\"",
                );
            }
        },
        _ => return field.fail("a secret needs one of `env` and `file`", fix),
    };
    Some(Secret { place, prefix })
}
