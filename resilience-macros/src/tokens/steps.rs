//! Reads a body's steps: their labels, and whether each stands in a branch, a loop or a future of its own.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use syn::{Expr, Lit, LitStr};

use super::scan::{STEPS, closure_in};
use super::{is_any_punct, is_any_word, is_braced, is_punct, is_word, trees};
use crate::expr::{literal, ungrouped};

/// The fields are those of the runtime's `Code`.
pub(crate) struct Steps {
    pub(crate) digest: u64,
    pub(crate) labels: Vec<Label>,
    pub(crate) has_outside_labels: bool,
    pub(crate) is_concurrent: bool,
}

/// The fields are those of the runtime's `LabelPattern`.
pub(crate) struct Label {
    pub(crate) prefix: String,
    pub(crate) suffix: Option<String>,
    pub(crate) is_conditional: bool,
    pub(crate) repeats: bool,
}

/// What stands around a token.
#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
struct Context {
    is_conditional: bool,
    is_in_loop: bool,
    is_in_closure: bool,
    is_concurrent: bool,
}

struct Reader {
    steps: Steps,
    /// The names of the operation and of its saga.
    variables: Vec<Ident>,
    /// A `return` that may succeed, or a `break` with a label, makes all that follows conditional.
    may_have_left: bool,
    /// A constant's value is no part of the body.
    names_constant: bool,
}

impl Steps {
    pub(crate) fn of(body: TokenStream, operation: &Ident) -> Self {
        let steps = Self { digest: digest(&body), labels: Vec::new(), has_outside_labels: false, is_concurrent: false };
        let variables = vec![operation.clone()];
        let mut reader = Reader { steps, variables, may_have_left: false, names_constant: false };
        reader.read(&trees(body), Context::default());
        let computes_label = reader.steps.labels.iter().any(|label| label.suffix.is_some());
        reader.steps.has_outside_labels |= computes_label && reader.names_constant;
        reader.steps
    }
}

impl Reader {
    fn read(&mut self, tokens: &[TokenTree], outer: Context) {
        // For the rest of the statement, for its next block, and for the tokens up to that block.
        let (mut statement, mut block, mut here) = (outer, outer, outer);
        let mut saga_arguments = None;
        for (at, token) in tokens.iter().enumerate() {
            let (before, after) = (tokens[..at].last(), &tokens[at + 1..]);
            match token {
                TokenTree::Group(_) if saga_arguments == Some(at) => {}
                TokenTree::Group(group) => {
                    let mut inner = if is_braced(Some(token)) { block } else { here };
                    if let [.., name, bang] = &tokens[..at]
                        && is_punct(Some(bang), '!')
                    {
                        // Any other macro may leave a part of its input out, as `select!` does.
                        inner.is_conditional |= !is_any_word(name, &["join", "try_join"]);
                        inner.is_concurrent = true;
                    }
                    self.read(&trees(group.stream()), inner);
                    let is_pattern = is_word(after.first(), "in") || is_any_punct(after.first(), "=|");
                    if is_braced(Some(token)) && !is_pattern {
                        (block, here) = (statement, statement);
                    }
                }
                _ if is_punct(Some(token), ';') => (statement, block, here) = (outer, outer, outer),
                _ if is_punct(Some(token), '|') && starts_closure(before) => {
                    statement = Context { is_conditional: true, is_in_closure: true, is_concurrent: true, ..statement };
                    (block, here) = (statement, statement);
                }
                _ if is_any_word(token, &["for", "while", "loop"]) => {
                    (block.is_conditional, block.is_in_loop) = (true, true);
                }
                _ if is_any_word(token, &["if", "match"]) => block.is_conditional = true,
                _ if is_word(Some(token), "else") || ends_lazy_operator(before, token) => {
                    (block.is_conditional, here.is_conditional) = (true, true);
                }
                _ if is_word(Some(token), "async") => block.is_concurrent = true,
                _ if is_word(Some(token), "return") => self.may_have_left |= !is_word(after.first(), "Err"),
                _ if is_word(Some(token), "break") => self.may_have_left |= is_punct(after.first(), '\''),
                TokenTree::Ident(name) if self.variables.contains(name) && !is_punct(before, '.') => {
                    saga_arguments = self.read_use(after, here).map(|place| at + 1 + place).or(saga_arguments);
                }
                _ => self.names_constant |= names_constant(token),
            }
        }
    }

    /// `after` follows a variable. Gives the place in it of a saga's arguments, which this has read.
    fn read_use(&mut self, after: &[TokenTree], mut context: Context) -> Option<usize> {
        let method = after.get(1).filter(|_| is_punct(after.first(), '.'));
        let call = after.iter().enumerate().find_map(|(at, token)| match token {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Parenthesis => Some((at, group)),
            _ => None,
        });
        context.is_conditional |= self.may_have_left;
        context.is_concurrent |= !call.is_some_and(|(at, _)| is_word(after.get(at + 2), "await"));
        match method.zip(call) {
            Some((method, _)) if is_any_word(method, &["derived_key", "patched"]) => {}
            Some((method, (_, arguments))) if is_any_word(method, &STEPS) => self.add(label_text(arguments), context),
            Some((method, (at, arguments))) if is_word(Some(method), "saga") && self.read_saga(arguments, context) => {
                return Some(at);
            }
            // The variable goes to a helper, whose steps can have any label.
            _ if context.is_in_loop || context.is_in_closure => {
                self.add(None, Context { is_concurrent: true, ..context });
            }
            _ => (self.steps.has_outside_labels, self.steps.is_concurrent) = (true, true),
        }
        None
    }

    /// False unless `arguments` is a closure. That runs once, so it counts as no closure around its steps.
    fn read_saga(&mut self, arguments: &Group, context: Context) -> bool {
        let tokens = trees(arguments.stream());
        let Some((saga, body)) = closure_in(&tokens) else { return false };
        self.variables.push(saga.clone());
        self.read(body, context);
        self.variables.pop();
        true
    }

    fn add(&mut self, text: Option<(String, Option<String>)>, context: Context) {
        let (prefix, suffix) = text.unwrap_or((String::new(), Some(String::new())));
        self.steps.has_outside_labels |= prefix.is_empty() && suffix.as_deref() == Some("");
        self.steps.is_concurrent |= context.is_concurrent;
        // A label is used once, so only a computed one shows that its closure may be called for each of many items.
        let repeats = context.is_in_loop || (context.is_in_closure && suffix.is_some());
        self.steps.labels.push(Label { prefix, suffix, is_conditional: context.is_conditional, repeats });
    }
}

fn starts_closure(before: Option<&TokenTree>) -> bool {
    before.is_none_or(|token| is_any_punct(before, ",=:") || is_any_word(token, &["move", "async", "return"]))
}

/// Whether `token` is the second half of `&&` or `||`.
fn ends_lazy_operator(before: Option<&TokenTree>, token: &TokenTree) -> bool {
    ['&', '|'].into_iter().any(|half| is_punct(before, half) && is_punct(Some(token), half))
}

/// A word in capitals, also one that a format string takes in.
fn names_constant(token: &TokenTree) -> bool {
    let is_constant =
        |word: &str| word.len() > 1 && word.starts_with(char::is_uppercase) && word == word.to_uppercase();
    match token {
        TokenTree::Ident(word) => is_constant(&word.to_string()),
        other => other.to_string().split('{').skip(1).filter_map(|rest| rest.split(['}', ':']).next()).any(is_constant),
    }
}

/// The prefix and suffix of a step's label, if that is a literal or a `format!`.
fn label_text(arguments: &Group) -> Option<(String, Option<String>)> {
    let label = arguments.stream().into_iter().take_while(|token| !is_punct(Some(token), ','));
    text_of(&syn::parse2(label.collect()).ok()?)
}

fn text_of(label: &Expr) -> Option<(String, Option<String>)> {
    match (ungrouped(label), literal(label)) {
        (_, Some(Lit::Str(text))) => Some((text.value(), None)),
        (Expr::Reference(reference), _) => text_of(&reference.expr),
        (Expr::MethodCall(call), _) if call.method == "as_str" => text_of(&call.receiver),
        (Expr::Macro(call), _) if call.mac.path.is_ident("format") => {
            let template = syn::parse2::<LitStr>(call.mac.tokens.clone().into_iter().take(1).collect()).ok()?.value();
            let mut texts = template.split(['{', '}']).map(str::to_owned);
            Some((texts.next()?, texts.next_back()))
        }
        _ => None,
    }
}

/// FNV-1a, which is the same for every compiler. White space is left out, because compilers differ in that.
fn digest(body: &TokenStream) -> u64 {
    let add = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let leaves = body.clone().into_iter().map(|token| match token {
        TokenTree::Group(group) => digest(&group.stream()).to_be_bytes().to_vec(),
        leaf => leaf.to_string().into_bytes(),
    });
    leaves.flatten().fold(0xcbf2_9ce4_8422_2325, add)
}
