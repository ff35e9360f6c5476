//! The parts of one line of a crontab.

const BLANKS: [char; 2] = [' ', '\t'];

pub(super) enum Line<'a> {
    Variable {
        name: &'a str,
        value: &'a str,
    },
    Entry(Entry<'a>),
    /// Starts as an entry does, and ends too soon.
    Incomplete,
    Unknown,
}

pub(super) struct Entry<'a> {
    /// Five fields, or a word like `@daily`.
    pub when: String,
    pub user: Option<&'a str>,
    pub flags: Vec<&'a str>,
    pub command: &'a str,
}

/// Gives nothing for a comment or a blank line.
pub(super) fn parse(line: &str, has_user: bool) -> Option<Line<'_>> {
    let line = line.trim_start();
    if line.is_empty() || line.starts_with('#') {
        return None;
    }
    let is_timed = line
        .trim_start_matches('-')
        .starts_with(|first: char| first.is_ascii_digit() || "*@~".contains(first));
    Some(match is_timed {
        true => entry(line, has_user).map_or(Line::Incomplete, Line::Entry),
        false => variable(line).unwrap_or(Line::Unknown),
    })
}

fn variable(line: &str) -> Option<Line<'_>> {
    let (name, value) = line.split_once('=')?;
    let is_name = |name: &&str| !name.is_empty() && !name.contains(BLANKS);
    Some(Line::Variable { name: Some(unquoted(name)).filter(is_name)?, value: unquoted(value) })
}

fn unquoted(text: &str) -> &str {
    let text = text.trim_matches(BLANKS);
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

fn entry(line: &str, has_user: bool) -> Option<Entry<'_>> {
    let (mut flags, mut rest) = line.strip_prefix('-').map_or((Vec::new(), line), |rest| (vec!["-"], rest));
    let count = if rest.starts_with('@') { 1 } else { 5 };
    let fields = (0..count).map(|_| word(&mut rest)).collect::<Option<Vec<_>>>()?;
    let user = if has_user { Some(word(&mut rest)?) } else { None };
    while matches!(rest.split(BLANKS).next(), Some("-n" | "-q")) {
        flags.push(word(&mut rest)?);
    }
    let has_command = !rest.trim().is_empty() && !rest.trim_start().starts_with('%');
    has_command.then(|| Entry { when: fields.join(" "), user, flags, command: rest })
}

fn word<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (word, after) = rest.split_once(BLANKS)?;
    *rest = after.trim_start_matches(BLANKS);
    Some(word)
}
