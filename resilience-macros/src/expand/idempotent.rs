//! The calls that put an attempt under an idempotency key.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::Expr;
use syn::spanned::Spanned;

use super::body::{Body, capture};
use super::{Expansion, borrowed, hygienic};
use crate::attr::{Idempotent, OnUnknown, Transaction};
use crate::expr::{is_place, ungrouped, word};
use crate::function::written_name;
use crate::tokens::scan::find_word;
use crate::tokens::steps::{Label, Steps};

impl Expansion<'_> {
    /// The statements to run once, and then those that make `call` and `outcome`.
    pub(super) fn keyed_call(&self, idempotent: &Idempotent, fallback_on: &TokenStream) -> (TokenStream, TokenStream) {
        let detached = idempotent.detach.as_ref().map(|_| (hygienic!(let began = &began;), hygienic!(began.mark();)));
        let (lend, mark) = detached.unwrap_or_default();
        let body = Body::of_function(self, &mark);
        let attempt = match idempotent.transaction.as_deref() {
            Some(transaction) => self.transacted_attempt(idempotent, transaction, &body, &lend),
            None => self.claimed_attempt(idempotent, &body, &lend),
        };
        let (keyed, setup) = (self.keyed(idempotent), &body.setup);
        (hygienic!(#keyed #setup), self.call(fallback_on, &attempt))
    }

    /// As `keyed_call`, but all of that is the body of an outer call, which has only the fallback.
    pub(super) fn detached_call(&self, idempotent: &Idempotent, span: Span) -> (TokenStream, TokenStream) {
        let (private, fallback_on) = (self.private(), self.fallback_on());
        let (setup, call) = self.keyed_call(idempotent, &hygienic!(#private::On::NOTHING));
        let shape = self.shape();
        let detach = hygienic!(at span => detach);
        // A guard that the body never names must still last as long as the body does.
        let guards = self.function.arguments.iter().filter(|it| it.name() == "self" || it.name().starts_with('_'));
        let guards = guards.map(capture);
        let whole = hygienic!({ #(#guards)* #shape #setup #call outcome });
        let inner = hygienic!(#private::#detach(detached, |policies, began| async move #whole).await);
        let body = Body::of_detached(self, inner);
        let (setup, ran) = (&body.setup, body.run(&TokenStream::new(), &hygienic!(attempt.run(body))));
        let call = hygienic! {
            let mut call = #private::Call::new(&policies, #fallback_on, ::core::option::Option::None);
            let outcome = #private::attempts!(call, |attempt| {
                let ran = #ran;
                attempt.rejoin(ran)
            });
        };
        (hygienic!(let (policies, detached) = policies.split_off_fallback(); #setup), call)
    }

    /// The statements that identify the call, once for all its attempts.
    fn keyed(&self, idempotent: &Idempotent) -> TokenStream {
        let private = self.private();
        let identity: Vec<_> = [idempotent.scope.as_deref(), idempotent.key.as_deref()].into_iter().flatten().collect();
        let fingerprint = if let Some(input) = idempotent.fingerprint.as_deref() {
            self.call_on(input, "Input::fingerprint", &quote!())
        } else {
            // The record's identity covers these, and as text, so that `42` and `"42"` agree.
            let mut covered: Vec<_> = identity.iter().flat_map(|expr| whole_variables(expr)).collect();
            covered.extend(idempotent.transaction.as_deref().and_then(|transaction| match &transaction.pool {
                Some(pool) => holder_of(pool),
                None => Some(&transaction.connection),
            }));
            self.digest(idempotent.skip.as_ref(), &covered, &hygienic!(#private::Fingerprint::empty()), |argument| {
                let (ident, name) = (&argument.ident, argument.name());
                let add_to = self.method(ident.span(), "Fingerprinted::add_to");
                hygienic!(at ident.span() => #add_to(&#ident, digest, #name))
            })
        };
        let identity = identity.into_iter().map(|expr| self.call_on(expr, "Key::add_parts", &hygienic!(&mut parts)));
        let identity = hygienic!([#({ let mut parts = ::std::vec::Vec::new(); #identity; parts }),*]);
        let mode = match idempotent.on_unknown.as_deref() {
            Some(OnUnknown::Rerun) => quote!(Rerun),
            Some(OnUnknown::Reconcile(_)) => quote!(Reconcile),
            _ => quote!(Refuse),
        };
        let span = self.function.output_span();
        let codec = self.codec(span, idempotent);
        let mut codec = hygienic!(at span => shape.codec(#codec));
        // A type that is still to be inferred would be taken for a response.
        if find_word(self.function.output_tokens.clone(), "impl").is_none() {
            codec = self.with_trait("RecordsResponse", &codec);
        }
        // A response brings its own comparison.
        let lossy = idempotent.lossy.is_some().then(|| hygienic!(.lossy()));
        let errors = idempotent.record_err.as_deref().map_or(quote!(()), |select| {
            let codec = self.codec(select.span(), idempotent);
            hygienic!(at select.span() => shape.record_err(#select, #codec, <_ as #private::Replays<_>>::replay))
        });
        let kept = idempotent.keep_input.as_deref().map(|input| {
            let checks = if idempotent.lossy.is_some() { Vec::new() } else { self.kept_parts(input) };
            let kept = self.call_on(input, "Input::kept", &quote!());
            hygienic!(let keyed = keyed.keeping(#kept, true #(&& #checks)*);)
        });
        let steps = self.steps(idempotent);
        hygienic! {
            let keyed = #private::Keyed::new(&policies, #codec #lossy, #private::Mode::#mode, #identity, #fingerprint) #steps;
            #kept
            let mut errors = #errors;
            let keyed = keyed.recording(shape.error_type(&errors));
        }
    }

    /// Tells the runtime what the body says of its steps, so that it can tell a renamed one from another order.
    fn steps(&self, idempotent: &Idempotent) -> Option<TokenStream> {
        let operation = idempotent.operation.as_deref().filter(|_| idempotent.transaction.is_none())?;
        let (private, steps) = (self.private(), Steps::of(self.body.stream(), operation));
        let Steps { digest, labels, has_outside_labels, is_concurrent } = steps;
        let labels = labels.iter().map(|Label { prefix, suffix, is_conditional, repeats }| {
            let suffix = suffix.as_ref().map_or_else(|| quote!(None), |suffix| quote!(Some(#suffix)));
            hygienic!(#private::LabelPattern {
                prefix: #prefix, suffix: ::core::option::Option::#suffix,
                is_conditional: #is_conditional, repeats: #repeats,
            })
        });
        let effects_in_steps = idempotent.effects.is_some();
        Some(hygienic!(.with_steps(&#private::Code {
            digest: #digest, labels: &[#(#labels),*],
            has_outside_labels: #has_outside_labels, is_concurrent: #is_concurrent,
        }, #effects_in_steps)))
    }

    /// How a recorded value is encoded, and how it is compared. A type that lacks either is reported at `span`.
    pub(super) fn codec(&self, span: Span, idempotent: &Idempotent) -> TokenStream {
        let (private, codec) = (self.private(), self.method(span, "Recordable::codec"));
        if idempotent.lossy.is_some() {
            return hygienic!(at span => #codec(#private::always));
        }
        hygienic!(at span => #codec(<_ as #private::Compared<_>>::comparison(0)))
    }

    /// For each variable or field in `keep_input`, whether it survives serialization. Other expressions may
    /// have effects, so they are not evaluated again.
    fn kept_parts(&self, input: &Expr) -> Vec<TokenStream> {
        match ungrouped(input) {
            Expr::Tuple(tuple) => tuple.elems.iter().flat_map(|part| self.kept_parts(part)).collect(),
            Expr::Reference(reference) => self.kept_parts(&reference.expr),
            part if is_place(part) => {
                let (private, part) = (self.private(), borrowed(part));
                vec![hygienic!({
                    use #private::kept_part::*;
                    let whole = (&&&&&#private::kept_part::KeptPart(#part)).comes_back_whole(&mut ::std::vec::Vec::new());
                    whole
                })]
            }
            _ => Vec::new(),
        }
    }

    /// The statement that binds `op`, from the claim or the transaction in `owned`.
    fn operation(&self, idempotent: &Idempotent) -> Option<TokenStream> {
        let binding = idempotent.operation.as_deref()?;
        let convert = match self.map_err() {
            Some(map_err) => hygienic!(at map_err.span() => shape.converting(#map_err)),
            None => self.default_conversion(),
        };
        let records_errors = idempotent.record_err.is_some();
        let for_steps = idempotent.transaction.is_none().then(|| hygienic!(&reader, #records_errors));
        Some(hygienic!(let #binding = owned.operation(#convert, #for_steps);))
    }

    fn transacted_attempt(
        &self,
        idempotent: &Idempotent,
        transaction: &Transaction,
        body: &Body,
        lend: &TokenStream,
    ) -> TokenStream {
        let (private, connection) = (self.private(), &transaction.connection);
        let source = if let Some(pool) = transaction.pool.as_deref().map(borrowed) {
            hygienic!(at pool.span() => #private::on_pool(#pool))
        } else {
            hygienic!(at connection.span() => #private::on_connection(&mut *#connection))
        };
        let records_errors = idempotent.record_err.is_some();
        let (operation, classification) = (self.operation(idempotent), self.classification());
        let ran = body.run(&hygienic!(#lend let #connection = owned.connection();), &hygienic!(attempt.run(body)));
        let attempt = hygienic!('attempt: {
            let mut owned = match keyed.begin(&mut attempt, #source, #records_errors).await {
                ::core::result::Result::Ok(owned) => owned,
                ::core::result::Result::Err(found) => break 'attempt keyed.answer(&mut attempt, found, &errors),
            };
            #operation
            let outcome = shape.split(#ran);
            let recorded = owned.encode(&outcome, &errors);
            let outcome = owned.finish(&mut attempt, recorded, outcome).await;
            attempt.classify(&outcome, #classification);
            outcome
        });
        let missing = "`transaction` needs a database: turn on the `postgres`, `sqlite`, `tokio-postgres`, `diesel` \
            or `sea-orm` feature of `resilience`";
        hygienic!({ #private::with_sql!(#missing, { #attempt }) })
    }

    fn claimed_attempt(&self, idempotent: &Idempotent, body: &Body, lend: &TokenStream) -> TokenStream {
        let (private, operation, classification) = (self.private(), self.operation(idempotent), self.classification());
        let reconcile = match idempotent.on_unknown.as_deref() {
            Some(OnUnknown::Reconcile(ask)) => Some(hygienic!(reconcile: {
                owned.reconcile(&mut attempt, &mut errors, ::core::pin::pin!(async { (shape.reconciled())(#ask) })).await
            },)),
            _ => None,
        };
        let ran = body.run(lend, &hygienic!(owned.run(&mut attempt, &mut errors, body)));
        let release_when =
            idempotent.release_when.as_deref().map_or_else(|| hygienic!(|_| false), |hook| self.hook(hook));
        let (classifiers, text) = (self.classifiers(), self.error_text());
        hygienic!({
            let reader = shape.error_reader(#classifiers, #text);
            #private::claimed!(
                attempt, keyed, errors, reader, |owned| bind: { #operation }, #reconcile run: { shape.split(#ran) },
                classify(#classification), release_when(#release_when)
            )
        })
    }
}

/// The variables in `a`, `&a` or `(a, b)`.
fn whole_variables(expr: &Expr) -> Vec<&Ident> {
    match ungrouped(expr) {
        Expr::Reference(reference) => whole_variables(&reference.expr),
        Expr::Tuple(tuple) => tuple.elems.iter().flat_map(whole_variables).collect(),
        _ => word(expr).into_iter().collect(),
    }
}

/// The `a` of `a`, `&a.b` or `self.b()`. An argument that only helps to choose the pool is still input.
fn holder_of(pool: &Expr) -> Option<&Ident> {
    match ungrouped(pool) {
        Expr::Reference(reference) => holder_of(&reference.expr),
        Expr::Unary(dereference) => holder_of(&dereference.expr),
        Expr::Paren(inner) => holder_of(&inner.expr),
        Expr::Field(field) => holder_of(&field.base),
        Expr::MethodCall(call) => {
            holder_of(&call.receiver).filter(|holder| call.method == "clone" || written_name(holder) == "self")
        }
        _ => word(pool),
    }
}
