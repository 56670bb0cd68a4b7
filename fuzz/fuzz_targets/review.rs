//! Any text as a review.
#![no_main]

mod world;

use podvisa::{
    decision::{keys::Key, pod::Pod},
    review::{self, Answer, Outcome, Review},
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(review) = Review::<Pod<'_>>::parse(text) else { return };
    review::disown_label(text, &mut Default::default());
    let account =
        [(Key::AwsRole, "arn:aws:iam::111122223333:role/app"), (Key::Gcp, "true")].into_iter().collect();
    if let Some(decision) = review.request.object.as_ref().and_then(|pod| world::decide(&account, pod)) {
        let answer = Answer {
            patch: decision.patch,
            warnings: decision.warnings,
            ..Answer::new(Outcome::Injected, "")
        };
        serde_json::from_slice::<serde_json::Value>(&answer.encode(&review)).unwrap();
    }
});
