"""The row programs that an attending decoder adds to those of its cells."""

from functools import cache

from nlp_lstm.cells.attention import attentional, score_term
from nlp_lstm.kernels.program import Buffer, Program, Scope, Store, stores
from nlp_lstm.kernels.step_programs import masked
from nlp_lstm.kernels.symbols import Symbol, gradients

TOKEN, SEQUENCE, SOURCE = Scope.TOKEN, Scope.SEQUENCE, Scope.SOURCE


def _token(name: str, is_scalar: bool = False) -> Symbol:
    return Buffer(name, TOKEN, is_scalar=is_scalar).load()


def _added(name: str, scope: Scope, value: Symbol) -> list[Store]:
    return stores(name, scope, [Buffer(name, scope).load() + value])


def _score_inputs(additive: bool) -> tuple[Symbol, Symbol, Symbol | None]:
    vector = Buffer("score", Scope.SHARED).load() if additive else None
    return _token("query"), Buffer("keys", SOURCE).load(), vector


@cache
def passing_program(origin: Scope, target: Scope, has_mask: bool) -> Program:
    """Carries a layer's input, or its gradient, through dropout."""
    return Program(stores("target", target, [masked(Buffer("origin", origin).load(), has_mask)]))


@cache
def attending_program(additive: bool) -> Program:
    """Takes one more source position into a running softmax, so that no weight is ever stored."""
    score = score_term(*_score_inputs(additive)).row_sum()
    old_peak, context = _token("peak", True), _token("context")
    peak = score.at_least(old_peak)
    odds = (score - peak).exp()
    mass = _token("mass", True) * (old_peak - peak).exp() + odds
    context = context + odds / mass * (Buffer("values", SOURCE).load() - context)
    return Program(
        [
            *stores("context", TOKEN, [context]),
            *stores("peak", TOKEN, [peak], is_scalar=True),
            *stores("mass", TOKEN, [mass], is_scalar=True),
        ]
    )


@cache
def attending_backward_program(additive: bool) -> Program:
    query, key, vector = _score_inputs(additive)
    term, d_context = score_term(query, key, vector), _token("d_context")
    weight = (term.row_sum() - _token("peak", True)).exp() / _token("mass", True)
    d_score = weight * (d_context * (Buffer("values", SOURCE).load() - _token("context"))).row_sum()
    found = gradients([(term, d_score)])
    return Program(
        [
            *_added("d_values", SOURCE, weight * d_context),
            *_added("d_keys", SOURCE, found[key]),
            *_added("d_query", TOKEN, found[query]),
            *([] if vector is None else _added("d_score", SEQUENCE, found[vector])),
        ]
    )


@cache
def joining_program() -> Program:
    result = attentional(_token("own"), _token("context"))
    return Program([*stores("attentional", TOKEN, [result]), *stores("feed", SEQUENCE, [result])])


@cache
def joining_backward_program() -> Program:
    """Both terms have the same gradient, "d_context"."""
    context = _token("context")
    seed = _token("d_attentional") + Buffer("d_feed", SEQUENCE).load()
    found = gradients([(attentional(_token("own"), context), seed)])
    return Program(stores("d_context", TOKEN, [found[context]]))


@cache
def log_softmax_program() -> Program:
    """Turns "logits" that lack their "bias" into log-probabilities."""
    logits = _token("logits") + Buffer("bias", Scope.SHARED).load()
    return Program(stores("logits", TOKEN, [logits - logits.row_log_sum_exp()]))
