"""Holding a plan against what a site insists on."""

from ..errors import NeurofedError, listing
from ..privacy.accounting import epsilon_of
from ..privacy.allocation import whole_budget
from ..runs.files import BUDGET, LOCAL_STATE
from ..settings.plan import AnyPlan
from ..settings.site import SITE_FILE, Policy
from .budget import has_spent


def require_policy(plan: AnyPlan, policy: Policy, site: str) -> None:
    rules, privacy, faults = plan.rules, plan.runner.privacy, []
    if policy.require_masking and not rules.masking:
        faults.append("require_masking: the plan has masking off")
    if policy.min_cases_shown and not rules.masking:
        faults.append("min_cases_shown: without masking, the aggregator gets this site's counts")
    if policy.most_epsilon and privacy.epsilon is None:
        faults.append("most_epsilon: the plan sets no privacy.epsilon")
    elif policy.most_epsilon and privacy.epsilon:
        asked = epsilon_of(whole_budget(plan), policy.delta)
        if round(asked, 6) > policy.most_epsilon:
            faults.append(f"most_epsilon: the plan spends {asked:.3g} at delta {policy.delta:g}")
    elif not (plan.private or policy.allow_without_epsilon) and has_spent(
        LOCAL_STATE / site / BUDGET
    ):
        faults.append(
            "allow_without_epsilon: this site has trained with an epsilon, and the plan sets none"
        )
    if faults:
        heading = f"The plan breaks the policy in {SITE_FILE}, so nothing was sent. Tell the admin:"
        raise NeurofedError(listing(heading, faults))
