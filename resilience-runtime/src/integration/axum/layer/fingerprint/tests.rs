//! The digests here are of the forms that commit 4308d2a gives. If one changes, duplicates of stored requests get 422.

use super::json::canonical;

/// How many of `texts` have a form, and one digest of all the answers.
fn forms(texts: impl IntoIterator<Item = Vec<u8>>) -> (usize, String) {
    let (mut count, mut hasher) = (0, blake3::Hasher::new());
    for text in texts {
        let form = canonical(&text);
        count += usize::from(form.is_some());
        // No form is empty.
        let form = form.unwrap_or_default();
        hasher.update(&(form.len() as u64).to_le_bytes()).update(&form);
    }
    (count, hasher.finalize().to_hex()[..32].to_owned())
}

#[test]
fn every_short_run_of_tokens_keeps_its_form() {
    let tokens = ["", "{", "}", "[", "]", ",", " ", "1", "\"", "\\", r#""b":"#, r#""\u0061":0"#];
    let runs = (0..5).fold(vec![Vec::new()], |runs, _| {
        runs.iter().flat_map(|run| tokens.map(|token| [run, token.as_bytes()].concat())).collect()
    });
    assert_eq!(forms(runs), (1413, "ff8b3a4cbb3b00f96b7aa6cf6a104228".to_owned()));
}

#[test]
fn every_change_to_one_byte_of_a_document_keeps_its_form() {
    let document = r#" {"b" : [1.0e+3, true,{ }, [ ]], "a!":"é\n\/\"", "a":{"z":-0,"":null,"\u007a":"\ud83d\ude00"},
        "a ": "a string of more than two words", "a":[{"y":1,"x":2}]} "#;
    let replacements = b"\0\t\x0c\r !\"#,0:[\\]au{}\x7f\xff".chunks(1).chain([&[][..]]);
    let changed = replacements.flat_map(|replacement| {
        let bytes = document.as_bytes();
        (0..bytes.len()).map(move |at| [&bytes[..at], replacement, &bytes[at + 1..]].concat())
    });
    assert_eq!(forms(changed), (1120, "7b2dd6c4e8ea1be22638adb9aa6b789a".to_owned()));
}

#[test]
fn documents_at_the_limits_of_depth_and_size_keep_their_forms() {
    let deep = (126..131).flat_map(|depth| {
        [("[", "]"), (r#"{"b":0,"a":"#, "}")].map(|(open, close)| open.repeat(depth) + "1" + &close.repeat(depth))
    });
    let large = (65_500..65_530).map(|length| format!(r#"{{"z": {{"b":"{}", "a":1}}, "y":2}}"#, "x".repeat(length)));
    assert_eq!(forms(deep.chain(large).map(String::into_bytes)), (36, "bc8d27e33bef629e03f1660e6d4a284e".to_owned()));
}
