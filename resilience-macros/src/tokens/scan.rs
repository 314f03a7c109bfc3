//! What unparsed code names and uses.

use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};

use super::{is_punct, is_word, trees};

/// The words that start an item with braces.
const ITEMS: [&str; 8] = ["impl", "trait", "struct", "enum", "union", "fn", "mod", "macro_rules"];

/// The methods of an `Operation` that run a step.
pub(crate) const STEPS: [&str; 2] = ["step", "transaction_step"];

/// The tokens before and after one.
#[derive(Clone, Copy)]
struct Place<'a> {
    before: &'a [TokenTree],
    token: &'a TokenTree,
    after: &'a [TokenTree],
    in_macro: bool,
}

fn any(tokens: TokenStream, in_macro: bool, test: &mut impl FnMut(Place<'_>) -> bool) -> bool {
    let tokens = trees(tokens);
    tokens.iter().enumerate().any(|(index, token)| {
        let (before, after) = (&tokens[..index], &tokens[index + 1..]);
        match token {
            TokenTree::Group(group) => any(group.stream(), in_macro || is_punct(before.last(), '!'), test),
            _ => test(Place { before, token, after, in_macro }),
        }
    })
}

/// The first `word`, in any role.
pub(crate) fn find_word(tokens: TokenStream, word: &str) -> Option<Span> {
    let mut found = None;
    any(tokens, false, &mut |place| {
        found = is_word(Some(place.token), word).then(|| place.token.span());
        found.is_some()
    });
    found
}

/// True of a block with an item, and false of a lone expression, whose braces would be called needless.
pub(crate) fn may_hold_items(block: &TokenStream) -> bool {
    let starts_item = |token: &TokenTree| ITEMS.iter().any(|item| is_word(Some(token), item));
    block.clone().into_iter().any(|token| is_punct(Some(&token), ';') || starts_item(&token))
}

/// Whether `Self` occurs outside of nested items, which have their own or none.
pub(crate) fn names_self_type(tokens: TokenStream) -> bool {
    let tokens = trees(tokens);
    let mut in_item = false;
    tokens.iter().enumerate().any(|(index, token)| match token {
        TokenTree::Group(group) if in_item => {
            let is_const_argument = ['>', ','].into_iter().any(|char| is_punct(tokens.get(index + 1), char));
            in_item = group.delimiter() != Delimiter::Brace || is_const_argument;
            false
        }
        TokenTree::Group(group) => names_self_type(group.stream()),
        _ => {
            in_item |= ITEMS.iter().any(|item| is_word(Some(token), item));
            in_item &= !is_punct(Some(token), ';');
            !in_item && is_word(Some(token), "Self")
        }
    })
}

/// The first `variable.method`, for one of `methods`.
pub(crate) fn find_method_call(tokens: TokenStream, variable: &Ident, methods: &[&str]) -> Option<Span> {
    let mut found = None;
    any(tokens, false, &mut |place| {
        let is_call = place.is_variable(&variable.to_string()) && is_punct(place.after.first(), '.');
        let method =
            place.after.get(1).filter(|method| is_call && methods.iter().any(|name| is_word(Some(method), name)));
        found = method.map(TokenTree::span);
        found.is_some()
    });
    found
}

/// Whether the variable `name` may be used, also in a format string.
pub(crate) fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    let name = name.to_string();
    any(tokens, false, &mut |place| place.is_variable(&name) || place.formats(&name))
}

/// Whether code may move `self` away, and could use it under another name.
pub(crate) fn may_move_self(tokens: &TokenStream) -> bool {
    let mut moves = |place: Place<'_>| {
        let only_borrowed =
            is_punct(place.after.first(), '.') || "*&?%".chars().any(|c| is_punct(place.before.last(), c));
        is_word(Some(place.token), "move") || (place.is_variable("self") && !only_borrowed)
    };
    any(tokens.clone(), false, &mut moves) && !any(tokens.clone(), false, &mut |place| place.formats("self"))
}

impl Place<'_> {
    fn is_variable(self, name: &str) -> bool {
        let mut before = self.before.iter().rev();
        let (last, last_but_one) = (before.next(), before.next());
        let is_in_path = is_punct(last, ':') && is_punct(last_but_one, ':');
        let is_member = is_in_path || (is_punct(last, '.') && !is_punct(last_but_one, '.'));
        // In a macro's own syntax, as in `json!({ key: 1 })`, a word before a colon can be a variable.
        let is_label = is_punct(self.after.first(), ':') && (!self.in_macro || is_punct(self.after.get(1), ':'));
        is_word(Some(self.token), name) && !is_member && !is_label
    }

    fn formats(self, name: &str) -> bool {
        let TokenTree::Literal(literal) = self.token else { return false };
        let (text, name) = (literal.to_string(), name.trim_start_matches("r#"));
        let uses = [format!("{{{name}}}"), format!("{{{name}:"), format!("{name}$")];
        self.in_macro && uses.iter().any(|usage| text.contains(usage))
    }
}
