from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Rules
from dayfly.spec.section import Section, descriptions


def test_the_schema_has_each_fields_docstring_and_a_subclass_may_replace_one():
    kinds = JobSpec.model_json_schema()["$defs"]
    sft, grpo = kinds["Sft"]["properties"], kinds["Grpo"]["properties"]
    assert sft["model"]["description"] == grpo["model"]["description"] != ""
    assert sft["batch_size"]["description"].startswith("Rows in one optimizer step")
    assert grpo["batch_size"]["description"].startswith("Prompts in one optimizer step")


def test_a_field_without_a_docstring_has_no_description():
    class Part(Section):
        bare: int = 0
        described: int = 0
        """Text."""

    assert descriptions(Part) == {"described": "Text."}


def test_every_rule_is_described_since_the_policy_pack_lists_only_those():
    assert descriptions(Rules).keys() == Rules.model_fields.keys()
