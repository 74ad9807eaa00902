"""Which AWS login to use. It holds only names, so it can be stored with a run."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, model_validator

from dayfly.spec.section import Section, ShortSection, Word

SESSION_NAME = "dayfly"


def _role_arn(text: str) -> str:
    if not re.fullmatch(r"arn:aws[\w-]*:iam::[0-9]{12}:role/\S+", text):
        raise ValueError(f"`{text}` is not a role. Give an ARN like `arn:aws:iam::123456789012:role/NAME`.")
    return text


class Role(ShortSection):
    """An IAM role to assume. A plain string is taken as the `arn`."""

    arn: Annotated[str, AfterValidator(_role_arn)]
    """The role's ARN."""
    external_id: Word | None = None
    """For a role whose trust policy asks for one. It is stored unencrypted."""
    session_name: Word | None = None
    """Default: `dayfly`."""


Roles = Annotated[
    tuple[Role, ...], BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)
]


class AwsLogin(Section):
    """An AWS login other than the one in your environment."""

    profile: Word | None = None
    """A profile in your AWS config. Keys in the environment are then not used."""
    roles: Roles = ()
    """Roles to assume, each with the rights of the one before."""

    @model_validator(mode="after")
    def _names_something(self) -> "AwsLogin":
        if not (self.profile or self.roles):
            raise ValueError("a login needs a `profile` or `roles`. Add one, or remove it.")
        return self

    def __str__(self) -> str:
        profile = [f"the profile `{self.profile}`"] if self.profile else []
        return " and ".join([*profile, *(f"the role {role.arn}" for role in self.roles)])
