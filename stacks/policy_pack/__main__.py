"""What the engine runs for `--policy-pack`."""

from pulumi_policy import (
    EnforcementLevel,
    PolicyConfigSchema,
    PolicyPack,
    ReportViolation,
    ResourceValidationArgs,
    ResourceValidationPolicy,
)

from dayfly.spec.policy import Rules
from dayfly.spec.section import descriptions
from dayfly.stacks.policy_pack import RUN_TYPE, violations


def validate(args: ResourceValidationArgs, report: ReportViolation) -> None:
    if args.resource_type == RUN_TYPE and "request" in args.props:  # without one, it opens no run
        for message in violations(args.props["request"], args.get_config()):
            report(message, None)


PolicyPack(
    "dayfly",
    [
        ResourceValidationPolicy(
            "training-job",
            "A training job keeps to the dayfly policy.",
            validate,
            # The rules' own reader checks the values, and says more than a schema could.
            config_schema=PolicyConfigSchema(
                {name: {"description": text} for name, text in descriptions(Rules).items()}
            ),
        )
    ],
    EnforcementLevel.MANDATORY,
)
