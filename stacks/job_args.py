"""The job spec as typed dicts, for editors and type checkers. `dayfly.spec` validates the values.

Fields of type `Input` take Pulumi Outputs, even ones that a preview does not know yet.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import PurePath
from typing import Literal, Required, TypeAlias, TypedDict

from pulumi import Input

from dayfly.market.offer import Market
from dayfly.spec.bench import Kind

Duration: TypeAlias = str  # with a unit, like "90s" or "2h"
Size: TypeAlias = str  # with a unit, like "200GB"
Usd: TypeAlias = float | Decimal | str
Scalar: TypeAlias = str | float | bool
OneOrMore: TypeAlias = str | Sequence[str]
Path: TypeAlias = str | PurePath
ProviderName: TypeAlias = Literal["aws", "digitalocean", "gcp", "local", "runpod", "ssh", "vast", "verda"]


class LimitsArgs(TypedDict, total=False):
    price: Usd
    budget: Usd
    duration: Duration
    queue: Duration
    attempts: int
    idle: Duration
    stall: Duration
    hold: Duration


class EstimateArgs(TypedDict, total=False):
    duration: Duration
    outputs: Size


class CredentialsArgs(TypedDict):
    access_key_id_env: Input[str]
    secret_access_key_env: Input[str]


class RoleArgs(TypedDict, total=False):
    arn: Required[str]
    external_id: str
    session_name: str


class AwsLoginArgs(TypedDict, total=False):
    profile: str
    roles: str | RoleArgs | Sequence[str | RoleArgs]


class LocationArgs(TypedDict, total=False):
    url: Required[Input[Path]]
    endpoint: Input[str]
    region: Input[str]
    kms_key: Input[str]
    credentials: Input[CredentialsArgs]
    login: AwsLoginArgs


class CheckpointsArgs(TypedDict, total=False):
    keep: int


class HealthArgs(TypedDict, total=False):
    cuda: str
    burn_in: Duration
    enforce: bool


class TrialArgs(TypedDict, total=False):
    enabled: bool
    budget: Usd
    duration: Duration
    cutoff: Duration
    max_steps: int
    max_rows: int


class BenchArgs(TypedDict, total=False):
    kind: Kind
    workloads: Literal["mlp", "transformer"] | Sequence[Literal["mlp", "transformer"]]
    warmup: int
    steps: int
    repeats: int
    duration: Duration
    samples_per_step: int
    samples_per_epoch: int
    checkpoint_seconds: int
    transfer_mb: int


class HooksArgs(TypedDict, total=False):
    before_launch: OneOrMore
    after_teardown: OneOrMore


class _RecipeArgs(TypedDict, total=False):
    model: Required[str]
    revision: str
    dataset: Required[str]
    dataset_config: str
    dataset_split: str
    dataset_columns: Mapping[str, str | Sequence[str]]
    epochs: float
    max_steps: int
    max_rows: int
    batch_size: int
    micro_batch_size: int
    learning_rate: float
    max_length: int
    lora_rank: int
    lora_alpha: int
    merge: bool
    gradient_checkpointing: bool
    precision: Literal["auto", "bf16", "fp32"]
    parallel: Literal["ddp", "fsdp"]
    vram: Size
    eval_dataset: str
    eval_fraction: float
    eval_steps: int
    seed: int
    checkpoint_seconds: int


class SftArgs(_RecipeArgs, total=False):
    kind: Required[Literal["sft"]]
    tuning: Literal["lora", "qlora", "full"]


class DpoArgs(_RecipeArgs, total=False):
    kind: Required[Literal["dpo"]]
    tuning: Literal["lora", "qlora", "full"]
    beta: float


class RewardArgs(TypedDict, total=False):
    function: str
    exact_match: bool
    extract: str
    regex: str
    format: str
    weight: float


class GrpoArgs(_RecipeArgs, total=False):
    kind: Required[Literal["grpo"]]
    tuning: Literal["lora", "qlora"]
    rewards: Required[str | RewardArgs | Sequence[str | RewardArgs]]
    group_size: int
    max_new_tokens: int
    temperature: float
    eval_temperature: float
    updates_per_batch: int
    clip: float
    clip_high: float
    kl_weight: float


class _VmArgs(TypedDict, total=False):
    ssh_public_key: Input[str]
    ssh_cidr: Input[str]
    instance_type: str
    host_image: Input[str]


class AwsOptionsArgs(_VmArgs, total=False):
    subnet: Input[str]
    public_ip: bool
    kms_key: Input[str]
    reservation: str
    permissions_boundary: Input[str]
    login: AwsLoginArgs


class DigitalOceanOptionsArgs(_VmArgs, total=False):
    vpc: Input[str]


class GcpOptionsArgs(_VmArgs, total=False):
    project: Input[str]
    zone: str
    kms_key: Input[str]
    network: Input[str]
    subnet: Input[str]
    public_ip: bool
    firewall: bool
    service_account: Input[str]
    reservation: str


class LocalOptionsArgs(TypedDict, total=False):
    rate: Usd


class _ContainerArgs(TypedDict, total=False):
    cuda: str
    host_image: str


class RunPodOptionsArgs(_ContainerArgs, total=False):
    tier: Literal["secure", "community"]
    min_ram_per_gpu: int
    min_vcpus_per_gpu: int
    registry: Input[str]


class SshOptionsArgs(TypedDict, total=False):
    host: Required[Input[str]]
    port: int
    folder: str
    rate: Usd


class VastOptionsArgs(_ContainerArgs, total=False):
    reliability: float
    bandwidth_price: Usd
    download_mbps: int
    datacenter: bool
    bid_margin: float


class VerdaOptionsArgs(TypedDict, total=False):
    ssh_key_id: Input[str]
    host_image: Input[str]
    instance_type: str


class OptionsArgs(TypedDict, total=False):
    aws: AwsOptionsArgs
    digitalocean: DigitalOceanOptionsArgs
    gcp: GcpOptionsArgs
    local: LocalOptionsArgs
    runpod: RunPodOptionsArgs
    ssh: SshOptionsArgs
    vast: VastOptionsArgs
    verda: VerdaOptionsArgs


class JobArgs(TypedDict, total=False):
    """One training job. It needs exactly one of `run`, `function` and `recipe`."""

    name: str
    provider: ProviderName | Literal["any"] | str | Sequence[ProviderName | str]  # `str` admits config
    placement: Literal["in-order", "cheapest", "measured"]
    estimate: EstimateArgs
    regions: OneOrMore
    gpu: OneOrMore
    market: Market | Literal["spot-or-on-demand"]
    nodes: int
    disk: Size
    python: str
    image: Input[str]
    limits: LimitsArgs
    storage: Input[Path | LocationArgs]
    workdir: Path
    inputs: Input[Mapping[str, Input[Path | LocationArgs]]]
    env: Input[Mapping[str, Input[Scalar]]]
    secrets: OneOrMore
    setup: OneOrMore
    run: OneOrMore
    args: Input[Sequence[Input[Scalar]]]
    function: str
    notify: str
    recipe: SftArgs | DpoArgs | GrpoArgs
    outputs: OneOrMore
    checkpoints: CheckpointsArgs
    health: HealthArgs
    trial: TrialArgs
    bench: BenchArgs
    hooks: HooksArgs
    tags: Input[Mapping[str, Input[Scalar]]]
    options: OptionsArgs
