"""The verdict and conclusion text of an experiment."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from mgat.experiments.statistics import Lift, compute_required_growth, has_sample_ratio_mismatch

Verdict = Literal["invalid", "unequal arms", "too early", "undecided", "different"]
_TARGET_LIFTS = (0.1, 0.05, 0.02, 0.01)
"""The minimum detectable lifts. Each is the target once there is enough power for the previous."""


class Conclusion(NamedTuple):
    verdict: Verdict
    text: str
    users_needed: int | None = None


def build_conclusion(
    arm_names: Sequence[str],
    user_counts: Sequence[int],
    buyer_counts: Sequence[int],
    conversion_lifts: Sequence[Lift | None],
    revenue_lifts: Sequence[Lift | None],
) -> Conclusion:
    if has_sample_ratio_mismatch(user_counts):
        sizes = ", ".join(
            f"{name} {count:,}" for name, count in zip(arm_names, user_counts, strict=True)
        )
        return Conclusion(
            "unequal arms",
            f"The arms differ in size by more than chance ({sizes}), so trust no lift. Look for"
            " something that deletes or merges the users of one arm more often.",
        )
    lifts_by_metric = {"revenue per user": revenue_lifts, "conversion": conversion_lifts}
    findings = [
        f"Arm {name} has {_format_lift(lift)} {metric} than {arm_names[0]}"
        f" ({_format_interval(lift)})."
        for metric, lifts in lifts_by_metric.items()
        for name, lift in zip(arm_names[1:], lifts, strict=True)
        if lift and _is_significant(lift)
    ]
    verdict: Verdict = "different" if findings else "undecided"
    metric = "revenue per user" if any(revenue_lifts) else "conversion"
    available_lifts = [lift for lift in lifts_by_metric[metric] if lift]
    if not available_lifts:
        empty_arm = next(
            (name for name, count in zip(arm_names, user_counts, strict=True) if not count), None
        )
        reason = (
            f"{empty_arm} has no users" if empty_arm else f"nobody in {arm_names[0]} has ordered"
        )
        counts = f"{sum(user_counts):,} users and {sum(buyer_counts):,} buyers so far"
        return Conclusion("too early", f"It is too early to compare: {reason}, with {counts}.")
    if any(map(_is_significant, available_lifts)):
        lifts = zip(arm_names[1:], lifts_by_metric[metric], strict=True)
        if undecided_arms := [name for name, lift in lifts if not (lift and _is_significant(lift))]:
            findings.append(
                f"No difference in {metric} is shown yet for {', '.join(undecided_arms)}."
            )
        return Conclusion(verdict, " ".join(findings))
    widest_lift = max(available_lifts, key=lambda lift: lift.variance)
    text = " ".join([*findings, f"No difference in {metric} is shown yet"])
    if len(available_lifts) == 1:
        text += f" ({_format_interval(widest_lift)})"
    for target_lift in _TARGET_LIFTS:
        if (
            growth := compute_required_growth(widest_lift.variance, len(arm_names), target_lift)
        ) > 1:
            users_needed = max(int(float(f"{sum(user_counts) * (growth - 1):.2g}")), 1)
            text += (
                f"; about {users_needed:,} more users are needed to find one of {target_lift:.0%}."
            )
            return Conclusion(verdict, text, users_needed)
    return Conclusion(verdict, f"{text}, and any is too small to wait for.")


def add_warnings(conclusion: Conclusion, warnings: Sequence[str], *, is_valid: bool) -> Conclusion:
    """Append `warnings` to the text. Unless `is_valid`, they replace the conclusion."""
    if not is_valid:
        return Conclusion("invalid", " ".join(["The arms are not being compared.", *warnings]))
    if not warnings:
        return conclusion
    caveat = "Users who also made counted requests remain in their arms, which can dilute a lift."
    return conclusion._replace(text=" ".join([conclusion.text, *warnings, caveat]))


def _is_significant(lift: Lift) -> bool:
    return lift.low > 0 or lift.high < 0


def _format_lift(lift: Lift) -> str:
    return f"{abs(lift.value):.1%} {'higher' if lift.value > 0 else 'lower'}"


def _format_interval(lift: Lift) -> str:
    return f"{lift.low:+.1%} to {lift.high:+,.1%}"
