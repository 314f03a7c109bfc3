//! What unparsed code names and uses.

use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};

use super::{is_any_punct, is_any_word, is_punct, is_word, trees};

/// The words that start an item with braces.
const ITEMS: [&str; 8] = ["impl", "trait", "struct", "enum", "union", "fn", "mod", "macro_rules"];

/// The methods of an `Operation` that run a step.
pub(super) const STEPS: [&str; 2] = ["step", "transaction_step"];
pub(crate) const STEPS_AND_SAGA: [&str; 3] = ["step", "transaction_step", "saga"];

/// The tokens before and after one.
#[derive(Clone, Copy)]
struct Place<'a> {
    before: &'a [TokenTree],
    token: &'a TokenTree,
    after: &'a [TokenTree],
    in_macro: bool,
}

/// The first answer of `test`, at any depth.
fn find<T>(tokens: TokenStream, in_macro: bool, test: &impl Fn(Place<'_>) -> Option<T>) -> Option<T> {
    let tokens = trees(tokens);
    tokens.iter().enumerate().find_map(|(index, token)| {
        let (before, after) = (&tokens[..index], &tokens[index + 1..]);
        match token {
            TokenTree::Group(group) => find(group.stream(), in_macro || is_punct(before.last(), '!'), test),
            _ => test(Place { before, token, after, in_macro }),
        }
    })
}

fn any(tokens: TokenStream, test: impl Fn(Place<'_>) -> bool) -> bool {
    find(tokens, false, &|place| test(place).then_some(())).is_some()
}

/// The first `word`, in any role.
pub(crate) fn find_word(tokens: TokenStream, word: &str) -> Option<Span> {
    find(tokens, false, &|place| is_word(Some(place.token), word).then(|| place.token.span()))
}

/// True of a block with an item, and false of a lone expression, whose braces would be called needless.
pub(crate) fn may_hold_items(block: &TokenStream) -> bool {
    block.clone().into_iter().any(|token| is_punct(Some(&token), ';') || is_any_word(&token, &ITEMS))
}

/// Whether `Self` occurs outside of nested items, which have their own or none.
pub(crate) fn names_self_type(tokens: TokenStream) -> bool {
    let tokens = trees(tokens);
    let mut in_item = false;
    tokens.iter().enumerate().any(|(index, token)| match token {
        TokenTree::Group(group) if in_item => {
            let is_const_argument = is_any_punct(tokens.get(index + 1), ">,");
            in_item = group.delimiter() != Delimiter::Brace || is_const_argument;
            false
        }
        TokenTree::Group(group) => names_self_type(group.stream()),
        _ => {
            in_item |= is_any_word(token, &ITEMS);
            in_item &= !is_punct(Some(token), ';');
            !in_item && is_word(Some(token), "Self")
        }
    })
}

/// The first call of one of `methods` on the variable `operation`.
pub(crate) fn find_method(tokens: TokenStream, operation: &Ident, methods: &[&str]) -> Option<Span> {
    find(tokens, false, &|place| {
        let is_call = place.is_variable(&operation.to_string()) && is_punct(place.after.first(), '.');
        place.after.get(1).filter(|method| is_call && is_any_word(method, methods)).map(TokenTree::span)
    })
}

/// The parameter and the body of the closure that `tokens` are, as in `|saga| async move { .. }`.
pub(super) fn closure_in(tokens: &[TokenTree]) -> Option<(&Ident, &[TokenTree])> {
    let (bar, rest) = past_modifiers(tokens).split_first()?;
    let [TokenTree::Ident(parameter), rest @ ..] = past_modifiers(rest) else { return None };
    let end = rest.iter().position(|token| is_punct(Some(token), '|'))?;
    is_punct(Some(bar), '|').then(|| (parameter, past_modifiers(&rest[end + 1..])))
}

fn past_modifiers(tokens: &[TokenTree]) -> &[TokenTree] {
    &tokens[tokens.iter().take_while(|token| is_any_word(token, &["async", "move", "mut"])).count()..]
}

/// Whether code has `Span::current`.
pub(crate) fn asks_for_span(tokens: TokenStream) -> bool {
    any(tokens, |place| is_word(Some(place.token), "Span") && is_word(place.after.get(2), "current"))
}

/// Whether the variable `name` may be used, also in a format string.
pub(crate) fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    let name = name.to_string();
    any(tokens, |place| place.is_variable(&name) || place.formats(&name))
}

/// Whether code may move `self` away, and could use it under another name.
pub(crate) fn may_move_self(tokens: &TokenStream) -> bool {
    let moves = |place: Place<'_>| {
        let only_borrowed = is_punct(place.after.first(), '.') || is_any_punct(place.before.last(), "*&?%");
        is_word(Some(place.token), "move") || (place.is_variable("self") && !only_borrowed)
    };
    any(tokens.clone(), moves) && !any(tokens.clone(), |place| place.formats("self"))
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
