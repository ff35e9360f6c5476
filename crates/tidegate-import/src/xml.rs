//! Reading XML by local names, in any namespace and letter case.

use roxmltree::{Document, Node, ParsingOptions};

use crate::ImportError;

pub(crate) fn parse<'a>(file: &str, text: &'a str) -> Result<Document<'a>, ImportError> {
    // With no resolver, a DOCTYPE makes it fetch nothing.
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    // XML allows no blank line before its declaration, but people leave one.
    Document::parse_with_options(text.trim_start(), options)
        .map_err(|error| ImportError::file(file, format!("it is not well-formed XML: {error}")))
}

pub(crate) fn name<'a>(node: Node<'a, '_>) -> &'a str {
    node.tag_name().name()
}

pub(crate) fn is(node: Node, wanted: &str) -> bool {
    name(node).eq_ignore_ascii_case(wanted)
}

pub(crate) fn elements<'a, 'text>(node: Node<'a, 'text>) -> impl Iterator<Item = Node<'a, 'text>> {
    node.children().filter(Node::is_element)
}

pub(crate) fn attribute<'a>(node: Node<'a, '_>, wanted: &str) -> Option<&'a str> {
    node.attributes().find(|each| each.name().eq_ignore_ascii_case(wanted)).map(|each| each.value())
}

/// All of it, since a comment splits an element's text.
pub(crate) fn text(node: Node) -> String {
    let parts = node.descendants().filter(Node::is_text).filter_map(|part| part.text());
    parts.collect::<String>().trim().into()
}

pub(crate) fn text_of(parent: Node, child: &str) -> String {
    elements(parent).find(|each| is(*each, child)).map(text).unwrap_or_default()
}
