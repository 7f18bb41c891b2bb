//! The real model against the reference implementation.

use crate::program::run;

/// What `transformers` 5.17.0 generates greedily in float32: the prompt, the count of tokens, and
/// their text.
const CASES: [(&str, usize, &str); 3] = [
    (
        "The lighthouse keeper opened the door and",
        20,
        " entered the room.\n\n\"I'm sorry, sir,\" he said, \"but I'm",
    ),
    (
        "A compiler turns source code into",
        20,
        " machine code. The compiler is a program that translates the source code into machine \
         code.\n\nThe",
    ),
    (
        "The first rule of baking bread is",
        80,
        " to use a good quality flour. The flour should be made from a high quality flour. The \
         flour should be made from a high quality flour. The flour should be made from a high \
         quality flour. The flour should be made from a high quality flour. The flour should be \
         made from a high quality flour. The flour should be made from a high quality flour. The \
         flour should be made from a",
    ),
];

#[test]
#[ignore = "downloads HuggingFaceTB/SmolLM2-135M, 269 MB, unless it is in the Hugging Face cache"]
fn smollm2_continues_as_the_reference_implementation_does() {
    for (prompt, tokens, expected) in CASES {
        let text = run("HuggingFaceTB/SmolLM2-135M", &[prompt, "--tokens", &tokens.to_string()]);
        assert_eq!(text, Ok(format!("{expected}\n")));
    }
}
