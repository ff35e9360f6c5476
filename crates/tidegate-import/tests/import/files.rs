use tidegate_import::Options;

use crate::servers::{BROKER, DTX, POLICY, PORTLETS, SCHEDULER};
use crate::{import, input};

#[test]
fn the_way_that_a_file_is_saved_changes_nothing() {
    for text in ["A=é\n5 4 * * 1 echo $A\n", BROKER, POLICY, PORTLETS, SCHEDULER, DTX] {
        let expected = import(&[("old", text)], &Options::default()).definitions;
        let windows = format!("\u{feff}\n{text}\n\n").replace('\n', "\r\n");
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [windows.into_bytes(), little, big] {
            let imported = tidegate_import::import(&[input("old", bytes)], &Options::default()).unwrap();
            assert_eq!(imported.definitions, expected);
        }
    }
}

#[test]
fn another_encoding_is_read_where_it_is_declared_or_only_in_comments() {
    let read = |bytes: &[u8]| tidegate_import::import(&[input("old", bytes)], &Options::default());
    for (comment, text) in [(b"# M\xfcller\n", "@daily true"), (b"; M\xfcller\n", DTX)] {
        let expected = import(&[("old", text)], &Options::default()).definitions;
        assert_eq!(read(&[comment, text.as_bytes()].concat()).unwrap().definitions, expected);
    }
    let flow = b"<Broker><CompiledMessageFlow name='M\xfcller'/></Broker>";
    let declared = [&b"<?xml version='1.0' encoding='ISO-8859-1'?>"[..], flow].concat();
    assert!(read(&declared).unwrap().remarks.iter().any(|each| each.setting == "Müller"));
    assert!(read(flow).unwrap_err().to_string().ends_with("save it as UTF-8"));
}

#[test]
fn letter_case_changes_only_names() {
    for text in [BROKER, POLICY, PORTLETS, SCHEDULER, DTX] {
        let lowered = |text: &str| import(&[("old", text)], &Options::default()).definitions.to_lowercase();
        assert_eq!(lowered(&text.to_lowercase()), lowered(text));
    }
}

#[test]
fn an_error_names_the_file_and_the_cause() {
    let unknown =
        "it is not a crontab, portlet.xml, broker.xml, workload policy, Event Manager file or dtx.ini";
    let cases: [(&[u8], &str); 6] = [
        (b"@daily caf\xe9", "it is not valid UTF-8 text; save it as UTF-8"),
        (b"@\0d\0", "it is not valid UTF-8 text; save it as UTF-8"),
        (b"Dear reader,\n", unknown),
        (b"<html/>", unknown),
        (b"[Other]\nA=1", "it has no [Connections Manager] section"),
        (b"<a></b>", "it is not well-formed XML: expected 'a' tag, not 'b' at 1:4"),
    ];
    for (bytes, cause) in cases {
        let error = tidegate_import::import(&[input("old", bytes)], &Options::default()).unwrap_err();
        assert_eq!(error.to_string(), format!("can't import old: {cause}"));
    }
}

#[test]
fn bad_options_are_refused() {
    let error = |options| tidegate_import::import(&[], &options).unwrap_err().to_string();
    assert_eq!(error(Options { nodes: Some(0), ..Options::default() }), "--nodes: it must be at least 1");
    assert_eq!(
        error(Options { zone: Some("Oslo".into()), ..Options::default() }),
        "--zone: unknown time zone \"Oslo\"; did you mean \"Europe/Oslo\"?"
    );
}
