//! Finds and replaces a group inside nested groups.

use proc_macro2::{Group, TokenStream, TokenTree};

use super::fragments::rejoin;
use super::{regroup, trees};

/// The indices that lead from a group down to one inside it.
pub(crate) type Route = Vec<usize>;

pub(crate) fn follow(group: &Group, route: &[usize]) -> Option<Group> {
    route.iter().try_fold(group.clone(), |group, &index| match group.stream().into_iter().nth(index)? {
        TokenTree::Group(inner) => Some(inner),
        _ => None,
    })
}

/// `group`, with `content` in the group at the end of `route`.
pub(crate) fn replace(group: &Group, route: &[usize], content: TokenStream) -> Group {
    let Some((&index, rest)) = route.split_first() else { return regroup(group, content) };
    let mut tokens = trees(group.stream());
    if let TokenTree::Group(inner) = &mut tokens[index] {
        *inner = replace(inner, rest, content);
    }
    regroup(group, rejoin(&tokens))
}

/// The way to the first group, at any depth, for which `find` gives an index, and that index.
pub(crate) fn search(group: &Group, find: &impl Fn(&[TokenTree]) -> Option<usize>) -> Option<Route> {
    let tokens = trees(group.stream());
    find(&tokens).map(|index| vec![index]).or_else(|| {
        tokens.iter().enumerate().find_map(|(index, token)| match token {
            TokenTree::Group(inner) => Some([vec![index], search(inner, find)?].concat()),
            _ => None,
        })
    })
}
