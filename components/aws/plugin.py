"""Pulumi's own provider for AWS."""

import pulumi
import pulumi_aws as aws

from dayfly.components.aws.api import Region
from dayfly.market.offer import Offer
from dayfly.spec.aws_login import SESSION_NAME


def provider(
    name: str, offer: Offer, opts: pulumi.ResourceOptions, max_retries: int | None = None
) -> aws.Provider:
    """The one that creates this offer's resources."""
    login = Region.of(offer).login
    roles = [
        aws.ProviderAssumeRoleArgs(
            role_arn=role.arn, external_id=role.external_id, session_name=role.session_name or SESSION_NAME
        )
        for role in (login.roles if login else ())
    ]
    return aws.Provider(
        name,
        region=offer.region,
        profile=login.profile if login else None,
        assume_roles=roles or None,
        max_retries=max_retries,
        opts=opts,
    )
