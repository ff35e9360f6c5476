//! What a `transfer` job copies.

use std::path::PathBuf;

use crate::{Context, FillError, Template};

#[derive(Debug, Clone)]
pub struct Transfer {
    pub is_upload: bool,
    pub(crate) from: Template,
    pub(crate) to: Template,
    /// What a relative local path starts from.
    pub(crate) dir: PathBuf,
    /// Removes the original once the copy is whole.
    pub delete: bool,
}

impl Transfer {
    /// Where the file is, and where it goes. A destination that ends with `/` keeps the file's name.
    pub fn fill(&self, context: &Context) -> Result<(String, String), FillError> {
        let (from, mut to) = (fill_path(&self.from, context)?, fill_path(&self.to, context)?);
        if to.ends_with('/') {
            to.push_str(from.rsplit('/').next().unwrap_or_default());
        }
        let local = |path: String| self.dir.join(path).to_string_lossy().into_owned();
        Ok(if self.is_upload { (local(from), to) } else { (from, local(to)) })
    }

    /// A link that the input names could lead out of the folder.
    pub fn follows_links(&self) -> bool {
        !self.from.has_holes()
    }
}

/// Each value stays within one name.
fn fill_path(template: &Template, context: &Context) -> Result<String, FillError> {
    let mut holes = Vec::new();
    let path = template.fill_with(context, |out, source, value| {
        let text = value.text();
        if let Some(found) = text.chars().find(|each| each.is_control() || "/\\".contains(*each)) {
            return Err(FillError::unfit(source, format!("has {found:?}, which a file's name can't hold")));
        } else if value.json() == "null" {
            return Err(FillError::unfit(source, "is null"));
        }
        holes.push((out.len(), source.to_owned()));
        out.push_str(&text);
        Ok(())
    })?;
    for (at, source) in holes {
        let start = path[..at].rfind('/').map_or(0, |slash| slash + 1);
        let name = path[start..].split('/').next().unwrap_or_default();
        // Windows drops a name's last dots and spaces, and FTP servers read a first `~` as a home.
        if name.trim_matches(['.', ' ']).is_empty() || at == 0 && name.starts_with('~') {
            return Err(FillError::unfit(
                source,
                format!("makes the name {name:?}, which leaves its folder"),
            ));
        }
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::tests::with_input;

    fn fill(template: &str, name: &str) -> Result<String, FillError> {
        let input = serde_json::json!({ "name": name }).to_string();
        with_input(&input, |context| fill_path(&Template::parse(template).unwrap(), context))
    }

    #[test]
    fn a_name_stays_in_its_folder() {
        for name in
            ["..", ".", "", "../a", "/etc/passwd", "a/b", "..\\a", "a\r\nDELE b", "a\0", ".. ", "~root"]
        {
            assert!(fill("{{ input.name }}/a", name).is_err(), "{name:?}");
        }
        assert!(fill("in/.{{ input.name }}/a", ".").is_err());
        assert_eq!(fill("../in/{{ input.name }}", "~a..b é.csv").unwrap(), "../in/~a..b é.csv");
    }
}
