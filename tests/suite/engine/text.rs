use mica::engine::TextStream;
use proptest::prelude::*;

#[test]
fn a_stop_string_is_held_back_until_it_is_certain() {
    let mut stream = TextStream::new(&["HALT".into()]);
    assert_eq!([stream.push(b"ok HA"), stream.push(b"LT more"), stream.finish()], ["ok ", "", ""]);
    assert!(stream.stopped());

    let mut stream = TextStream::new(&["HALT".into()]);
    assert_eq!([stream.push(b"ok HA"), stream.finish()], ["ok ", "HA"]);
    assert!(!stream.stopped());
}

#[test]
fn a_character_split_across_tokens_comes_whole() {
    let mut stream = TextStream::default();
    let pieces: Vec<String> = "a水".bytes().map(|byte| stream.push(&[byte])).collect();
    assert_eq!(pieces, ["a", "", "", "水"]);
}

proptest! {
    #![proptest_config(crate::support::seeded(256))]

    #[test]
    fn any_chunking_gives_the_text_before_the_stop(
        bytes in prop::collection::vec(prop::sample::select(&b"ab\xe6\xb0\xb4\xff"[..]), 0..24),
        stop in "[ab水]{1,3}",
        chunk in 1..5_usize,
    ) {
        let mut stream = TextStream::new(std::slice::from_ref(&stop));
        let text: String = bytes.chunks(chunk).map(|bytes| stream.push(bytes)).collect();
        let whole = String::from_utf8_lossy(&bytes);
        prop_assert_eq!(text + &stream.finish(), whole.split(&stop).next().unwrap());
    }
}
