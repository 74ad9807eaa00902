import click


@click.command()
@click.argument("kind", type=click.Choice(["job", "policy"]), default="job")
@click.option("--policy", is_flag=True, hidden=True)  # the first release's spelling
def schema(kind: str, policy: bool) -> None:
    """Print the JSON Schema of a job spec or a policy file."""
    from dayfly.cli.views import show

    show.document(json_schema("policy" if policy else kind))


def json_schema(kind: str) -> dict[str, object]:
    from dayfly.spec.model import JobSpec
    from dayfly.spec.policy import Rules

    extras = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "patternProperties": {r"^(x-|\$schema)": {}},
    }
    return extras | (Rules if kind == "policy" else JobSpec).model_json_schema()
