"""Tokens, service accounts and allow policies."""

import copy
import functools
import json
import re
import secrets
from urllib.parse import parse_qs, parse_qsl

import celpy
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from tests.clouds.gcp.emulator.discovery import error, page, serve
from tests.clouds.kit.server import Response

# Of each predefined role, the part that this emulator asks for.
ROLES = {
    "roles/compute.instanceAdmin.v1": r"compute\.((instances|disks|images|machineTypes)\.\w+"
    r"|(subnetworks|networks)\.(get|use|useExternalIp)"
    r"|(firewalls|zoneOperations|globalOperations|regions|zones|projects)\.(get|list))",
    "roles/compute.viewer": r"compute\.(\w+\.(get|list)|advice\.\w+)",
    "roles/compute.securityAdmin": r"compute\.(firewalls\.\w+|networks\.updatePolicy|globalOperations\.get)",
    "roles/iam.serviceAccountAdmin": r"iam\.serviceAccounts\.(create|delete|get|list)",
    "roles/iam.serviceAccountUser": r"iam\.serviceAccounts\.(actAs|get|list)",
    "roles/storage.admin": r"storage\..+",
    "roles/storage.objectUser": r"storage\.(objects\.(create|delete|get|list)|multipartUploads\.\w+)",
    "roles/storage.objectViewer": r"storage\.objects\.(get|list)",
}
SCOPE = "https://www.googleapis.com/auth/cloud-platform"


@functools.cache
def _key_pair():
    key = rsa.generate_private_key(65537, 2048)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    return private.decode(), public.decode()


@functools.cache
def _program(expression):
    environment = celpy.Environment()
    return environment.program(environment.compile(expression))


@functools.cache
def _holds(expression, resource):
    return _program(expression).evaluate({"resource": celpy.json_to_cel({"name": resource})})


def _denied(verb):
    message = f"Permission 'iam.serviceAccounts.{verb}' denied on resource (or it may not exist)."
    return error(403, "forbidden", message)


class Iam:
    def __init__(self, cloud):
        self.cloud = cloud
        self.launcher = f"launcher@{cloud.project}.iam.gserviceaccount.com"
        self.launcher_roles = {r for r in ROLES if "object" not in r and "viewer" not in r}  # on the project
        self.revoked = False  # the launcher's key
        self.grant_delay = 0  # seconds until a new binding works
        self.accounts = {}
        self.most_accounts, self.accounts_a_minute = 100, 5
        self.account_delay = {"iam": 0, "storage": 0, "compute": 0}  # until each API knows a new account
        self.unknown_account = 403  # or 404: users report both
        self.created = []  # (time, email) of every account, also those that are gone
        self._policies, self._granted, self._tokens = {}, {}, {}
        cloud.api.route("POST", "/token", self._exchange)
        serve(cloud, "cloudresourcemanager.projects.testIamPermissions", self._test)
        for name in ("create", "list", "get", "delete"):
            serve(cloud, f"iam.projects.serviceAccounts.{name}", getattr(self, f"_{name}"))

    def key_file(self):
        key = {
            "type": "service_account",
            "project_id": self.cloud.project,
            "private_key_id": "1",
            "private_key": _key_pair()[0],
            "client_email": self.launcher,
            "token_uri": f"{self.cloud.api.url}/token",
        }
        return json.dumps(key)

    def token(self, email):
        token = f"ya29.{secrets.token_hex(16)}"
        self._tokens[token] = email
        return {"access_token": token, "expires_in": 3599, "token_type": "Bearer"}

    def authenticate(self, request):
        email = self._tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if email != self.launcher and email not in self.accounts:
            raise error(401, "authError", "Request had invalid authentication credentials.")
        return email

    def knows(self, api, email):
        born = max((at for at, name in self.created if name == email), default=0)
        return email in self.accounts and self.cloud.clock() >= born + self.account_delay[api]

    def allows(self, caller, permission, resource="", policy=None):
        """`policy` names the resource whose policy applies, where that is not `resource` itself."""
        roles = set(self.launcher_roles) if caller == self.launcher else set()
        member, policy = f"serviceAccount:{caller}", policy or resource
        for binding in self._policies.get(policy, {}).get("bindings", []):
            condition = binding.get("condition", {}).get("expression", "true")
            if (
                member in binding["members"]
                and self.cloud.clock() >= self._granted[policy, member, binding["role"]] + self.grant_delay
                and _holds(condition, resource)
            ):
                roles.add(binding["role"])
        return any(re.fullmatch(ROLES[role], permission) for role in roles)

    def require(self, caller, permission, resource):
        if not self.allows(caller, permission, resource):
            raise error(403, "forbidden", f"Required '{permission}' permission for '{resource}'")

    def policy(self, resource, version=3):
        """Below version 3 a conditional binding comes back in disguise, and writing that back fails."""
        policy = copy.deepcopy(self._policies.get(resource, {"etag": "ACAB", "version": 1}))
        for binding in policy.get("bindings", []):
            if int(version) < 3 and binding.pop("condition", None):
                binding["role"] += "_withcond_2b17cc25d2cd9e2c54d8"
        return policy

    def set_policy(self, resource, policy):
        if policy.get("etag", self.policy(resource)["etag"]) != self.policy(resource)["etag"]:
            raise error(
                412, "conditionNotMet", "At least one of the pre-conditions you specified did not hold."
            )
        bindings = [binding for binding in policy.get("bindings") or [] if binding.get("members")]
        for binding in bindings:
            self._check(
                binding, policy.get("version", 1), "storage" if "/buckets/" in resource else "compute"
            )
        for binding in bindings:
            for member in binding["members"]:
                self._granted.setdefault((resource, member, binding["role"]), self.cloud.clock())
        self._policies[resource] = {"etag": secrets.token_urlsafe(6), "version": policy.get("version", 1)}
        if bindings:
            self._policies[resource]["bindings"] = bindings
        return self.policy(resource)

    def forget(self, resource):
        self._policies.pop(resource, None)

    def members(self):
        """Each `(resource, member)` that a policy names."""
        return [
            (resource, member)
            for resource, policy in self._policies.items()
            for binding in policy.get("bindings", [])
            for member in binding["members"]
        ]

    def _check(self, binding, version, api):
        if binding["role"] not in ROLES:
            raise error(400, "invalid", f"Role {binding['role']} is not supported for this resource.")
        if condition := binding.get("condition"):
            if version < 3 or not 0 < len(condition.get("title", "")) <= 100:
                raise error(400, "invalid", "A condition needs a title and policy version 3.")
            if len(re.findall(r"\|\||&&", condition["expression"])) > 12:
                raise error(400, "invalid", "A condition may have at most 12 logic operators.")
            try:
                _program(condition["expression"])
            except celpy.CELParseError as failure:
                raise error(400, "invalid", f"Condition expression compilation failed: {failure}") from None
        for member in binding["members"]:
            kind, _, email = member.partition(":")
            if kind == "serviceAccount" and not self.knows(api, email):
                raise error(400, "invalid", f"Service account {email} does not exist.")

    def _exchange(self, request):
        try:
            claims = jwt.decode(
                dict(parse_qsl(request.body.decode()))["assertion"], _key_pair()[1], clock_skew_in_seconds=60
            )
        except ValueError:
            claims = None
        if self.revoked or not claims:
            return Response(400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."})
        if SCOPE not in claims.get("scope", "").split():
            return Response(400, {"error": "invalid_scope", "error_description": "Invalid OAuth scope."})
        return self.token(claims["iss"])

    def _test(self, caller, request, resource):
        asked = request.json()["permissions"]
        held = [name for name in asked if resource == self.cloud.project and self.allows(caller, name)]
        return {"permissions": held} if held else {}

    def held(self, caller, request, resource):
        asked = parse_qs(request.query_string)["permissions"]
        return {"permissions": [name for name in asked if self.allows(caller, name, resource)]}

    def _enter(self, caller, verb, project):
        if project not in (self.cloud.project, "-") or not self.allows(caller, f"iam.serviceAccounts.{verb}"):
            raise _denied(verb)

    def _create(self, caller, request, projectsId):
        self._enter(caller, "create", projectsId)
        id, given = request.json()["accountId"], request.json().get("serviceAccount", {})
        if not re.fullmatch(r"[a-z][-a-z0-9]{4,28}[a-z0-9]", id):
            raise error(400, "badRequest", f'The account ID "{id}" is not valid.')
        if len(given.get("description", "").encode()) > 256 or len(given.get("displayName", "")) > 100:
            raise error(400, "badRequest", "The description or display name is too long.")
        email = f"{id}@{projectsId}.iam.gserviceaccount.com"
        if email in self.accounts:
            raise error(409, "alreadyExists", f"Service account {id} already exists within project.")
        if len(self.accounts) >= self.most_accounts:
            raise error(429, "rateLimitExceeded", "Maximum number of service accounts on project reached.")
        if sum(at > self.cloud.clock() - 60 for at, _ in self.created) >= self.accounts_a_minute:
            quota = "Service accounts created per minute per project."
            raise error(
                429, "rateLimitExceeded", f"A quota has been reached for project number 1234: {quota}"
            )
        self.created.append((self.cloud.clock(), email))
        name, number = f"projects/{projectsId}/serviceAccounts/{email}", str(10**20 + secrets.randbits(60))
        self.accounts[email] = given | {
            "name": name,
            "email": email,
            "projectId": projectsId,
            "uniqueId": number,
        }
        return self.accounts[email]

    def _list(self, caller, request, projectsId):
        self._enter(caller, "list", projectsId)
        known = [account for email, account in self.accounts.items() if self.knows("iam", email)]
        accounts, more = page(self.cloud, request, known)
        return ({"accounts": accounts} if accounts else {}) | more

    def _get(self, caller, request, projectsId, serviceAccountsId, verb="get"):
        self._enter(caller, verb, projectsId)
        if not self.knows("iam", serviceAccountsId):
            raise (
                error(404, "notFound", "Unknown service account")
                if self.unknown_account == 404
                else _denied(verb)
            )
        return self.accounts[serviceAccountsId]

    def _delete(self, caller, request, projectsId, serviceAccountsId):
        account = self._get(caller, request, projectsId, serviceAccountsId, "delete")
        del self.accounts[serviceAccountsId]
        # Its bindings stay, under another name.
        member = f"serviceAccount:{serviceAccountsId}"
        dead = f"deleted:{member}?uid={account['uniqueId']}"
        for policy in self._policies.values():
            for binding in policy.get("bindings", []):
                binding["members"] = [dead if name == member else name for name in binding["members"]]
        return {}
