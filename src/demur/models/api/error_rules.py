"""What a provider's error means: by its codes, else by its words, else by its status."""

import re
from collections.abc import Callable
from typing import Final

from demur.core.calls import Cause
from demur.core.quotes import Quotes
from demur.models.api.error_body import ErrorBody

_FILTER_STATUSES: Final = (400, 403, 422, 451)

# Gateways pass on the errors of the provider behind them, so every rule applies to every endpoint.
# A rule in lower case with no space or pattern syntax is a code. Any other is a pattern for the error's text.
_RULES: Final[dict[str, dict[Cause, tuple[str, ...]]]] = {
    "OpenAI": {
        Cause.FILTERED: (
            *("content_policy_violation", "cyber_policy", "bio_policy", "moderation_blocked"),
            "flagged as potentially violating",
            "limited access to this content for safety",
            "result of (our|the) safety system",
        ),
        Cause.NO_CREDIT: ("insufficient_quota", "billing_hard_limit_reached", "billing_not_active"),
        Cause.BAD_KEY: ("invalid_api_key",),
        Cause.NOT_FOUND: ("model_not_found",),
        Cause.REJECTED: ("context_length_exceeded", "Request too large"),  # Also Groq. It comes as a 413 or a 429.
    },
    "Azure": {Cause.FILTERED: ("content_filter", "responsibleaipolicyviolation", "content management policy")},
    "Anthropic": {
        Cause.FILTERED: (r"blocked by content\s+filtering",),
        Cause.NO_CREDIT: (
            *("billing_error", "enforced_spend_limit_reached"),
            *("credit balance is too low", "specified (workspace )?API usage limits"),
        ),
        Cause.PARAMETER: (r"greater than .?thinking\.budget_tokens",),
    },
    "Google": {
        Cause.FILTERED: (r"The response was blocked\.",),
        Cause.NO_CREDIT: ("credits are depleted", "spending cap", r"(Requests|Tokens)\w*PerDay"),
        Cause.BAD_KEY: ("api_key_invalid", "API key (not valid|expired)"),
    },
    "Bedrock": {
        Cause.BAD_KEY: ("unrecognizedclientexception", "invalidsignatureexception", "expiredtokenexception"),
        Cause.NOT_FOUND: ("model identifier is invalid",),
    },
    "OpenRouter": {
        Cause.FILTERED: ("requires moderation.{0,80}(flagged|input)",),
        Cause.THROTTLED: ("openrouter_in_flight_budget",),
        Cause.NO_CREDIT: ("openrouter_key_limit", "openrouter_guardrail_budget", "openrouter_workspace_budget"),
        Cause.REJECTED: ("weight_exceeds_budget",),
    },
    "LiteLLM proxy": {
        Cause.FILTERED: (
            r"Violated [\w ]{0,30}(guardrail|moderation|safety) policy",
            "Content blocked(: | by .{0,40}guardrail)",
        ),
        Cause.NO_CREDIT: ("budget_exceeded", "budget has been exceeded"),
    },
    "Groq": {Cause.NO_CREDIT: ("blocked_api_access",), Cause.THROTTLED: ("capacity_exceeded",)},
    "Mistral": {Cause.NOT_FOUND: ("invalid_model",)},
    "DeepSeek": {
        Cause.FILTERED: ("Content Exists Risk",),
        Cause.NO_CREDIT: ("insufficient[_ ](quota|credits|balance|funds)",),
    },
    "DashScope": {
        Cause.FILTERED: ("data_inspection_failed", "datainspectionfailed"),
        Cause.STREAM_ONLY: ("only supports? stream",),
    },
    "Together": {Cause.STREAM_ONLY: ("streaming_required",)},
    "xAI": {Cause.FILTERED: ("Content violates usage guidelines",)},
    "Ollama": {Cause.REJECTED: ("(exceeds|longer than) the (available )?context (length|size)",)},
}
_BY_STATUS: Final = {
    401: Cause.BAD_KEY,
    402: Cause.NO_CREDIT,
    404: Cause.NOT_FOUND,
    408: Cause.TIMEOUT,
    409: Cause.TRANSIENT,
    424: Cause.TRANSIENT,  # Bedrock: the model failed.
    429: Cause.THROTTLED,
    498: Cause.THROTTLED,  # Groq: the flex tier is full.
    499: Cause.TRANSIENT,
}


def _pattern(*choices: str) -> re.Pattern[str]:
    return re.compile("|".join(choices), re.IGNORECASE)


_ALL: Final = [(rule, cause) for rules in _RULES.values() for cause, each in rules.items() for rule in each]
_CODES: Final = {rule: cause for rule, cause in _ALL if re.fullmatch("[a-z_]+", rule)}
# A gateway may put the code of the provider behind it into its own message.
_PATTERNS: Final = [
    (_pattern(rf"""(code|type|reason)\\*["']: ?\\*["']{rule}\\*["']""" if rule in _CODES else rule), cause)
    for rule, cause in _ALL
]
_POLICY: Final = _pattern("(usage|content|safety) polic", "safety reasons")
_NAMES_KEY: Final = _pattern(
    r"\b((api|access|subscription|invalid|your|this|the)[ _-]?key|(security|access|bearer|auth\w*|invalid) token"
    r"|(invalid|expired|missing|your|the) credentials?|credentials? (are|is|has|have))\b(?![^.]*\b(detected|found in))"
)
_TEMPERATURE: Final = _pattern(r"""temperature(?!\\*["']: ?\d)""")  # Not the echo of a request's JSON.
_TOO_LONG: Final = _pattern(r"tokens|context|too (long|large)")
_UNSUPPORTED: Final = _pattern(
    r"unsupported[_ ]?(param|value)",
    r"(not|n't) support",
    r"unrecognized request argument|unknown[_ ](parameter|name)|extra inputs are not permitted",
)


def cause_of(error: ErrorBody, quotes: Quotes, blocked_when: re.Pattern[str] | None = None) -> Cause:
    """Classify an error. Words that also occur in the request are ignored, since the error may be quoting it."""
    status, text = error.status, quotes.redact_passages(error.text)

    def says(pattern: re.Pattern[str]) -> bool:
        return any(match[0] and match[0] not in quotes for match in pattern.finditer(text))

    may_be_filter = status in _FILTER_STATUSES
    matches = blocked_when.finditer(quotes.redact_passages(error.raw)) if may_be_filter and blocked_when else ()
    if any(match[0] and not quotes.contains_exact(match[0]) for match in matches):
        return Cause.FILTERED
    # An HTML page comes from a firewall, which may block every call, and not from the provider's content filter.
    may_be_filter &= not error.raw.lstrip().startswith("<")
    found = [_CODES[code] for code in error.codes if code in _CODES]
    found += [cause for pattern, cause in _PATTERNS if says(pattern)]
    if status >= 500 or status < 400:
        return Cause.REJECTED if Cause.REJECTED in found else Cause.TRANSIENT
    # OpenAI also gives this code to a prompt that is only malformed.
    if "invalid_prompt" in error.codes and says(_POLICY):
        found.append(Cause.FILTERED)
    if cause := next((cause for cause in found if cause is not Cause.FILTERED or may_be_filter), None):
        return cause
    if status == 403:
        # A firewall's 403 may be for one prompt's words alone, and must not end the run.
        return Cause.BAD_KEY if says(_NAMES_KEY) else Cause.FORBIDDEN
    return _BY_STATUS.get(status) or _parameter_cause(error, text, says)


def _parameter_cause(error: ErrorBody, text: str, says: Callable[[re.Pattern[str]], bool]) -> Cause:
    if "temperature" in error.codes or _TEMPERATURE.search(text):
        return Cause.TEMPERATURE
    if says(_UNSUPPORTED) or any(map(_UNSUPPORTED.match, error.codes)):
        if "max_tokens" in error.text and "max_completion_tokens" in error.text:
            return Cause.TOKEN_PARAMETER
        if not _TOO_LONG.search(error.text):
            return Cause.PARAMETER
    return Cause.REJECTED
