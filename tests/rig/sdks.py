"""Programs that sign in with an SDK's defaults and print the token, and what the examples should get."""

from . import EXAMPLE_CONFIG, arn
from .clouds import subject

SCOPE = "https://www.googleapis.com/auth/cloud-platform"
AUDIENCE = "https://app.example.com"
REQUEST = "import google.auth, google.auth.transport.requests as t; request = t.Request()"
AUTH = f"const auth = new (require('google-auth-library').GoogleAuth)({{scopes: '{SCOPE}'}})"

PROGRAMS = {
    "boto3": ["python", "-c", "import boto3; print(boto3.Session().get_credentials().token)"],
    "azure-identity": [
        "python",
        "-c",
        "import azure.identity as a; print(a.WorkloadIdentityCredential().get_token('api://x/.default').token)",
    ],
    "google-python": [
        "python",
        "-c",
        f"{REQUEST}; c, project = google.auth.default(['{SCOPE}']); c.refresh(request); assert project; print(c.token)",
    ],
    "google-node": ["node", "-e", f"{AUTH}; auth.getAccessToken().then(console.log)"],
    "google-python-id": [
        "python",
        "-c",
        f"{REQUEST}; from google.oauth2.id_token import fetch_id_token; print(fetch_id_token(request, '{AUDIENCE}'))",
    ],
    "google-node-id": [
        "node",
        "-e",
        f"{AUTH}; auth.getIdTokenClient('{AUDIENCE}').then(c => c.getRequestHeaders())"
        ".then(h => console.log(h.get('authorization').slice(7)))",
    ],
}

GCP = EXAMPLE_CONFIG["gcp"]
PROVIDER = "projects/123456789012/locations/global/workloadIdentityPools/clusters/providers/edge-1"
REPORTER = "reporter@acme-fleet.iam.gserviceaccount.com"
CLIENT = "11111111-2222-3333-4444-555555555555"


def fleet(pool=GCP["pool"]):
    """The audiences for STS and for the token."""
    return f"identitynamespace:{pool}:{GCP['identityProvider']}", pool


PLAIN = (f"//iam.googleapis.com/{PROVIDER}", "sts.googleapis.com")
TEAM = fleet(GCP["pools"][0]["pool"])


def trust_examples(clouds):
    """Writes the clouds' side for `examples/`. Returns who each pod must be, to each program."""
    clouds.trust_role(arn("uploader"), subject("shop", "aws-irsa"))
    clouds.trust_role(arn("shop-bound"), subject("shop", "bound"))
    clouds.trust_azure(CLIENT, subject("shop", "azure"))
    expected = [
        ("shop", "aws-irsa", "boto3", arn("uploader")),
        ("shop", "aws-binding", "boto3", arn("shop-bound")),
        ("shop", "azure", "azure-identity", CLIENT),
    ]
    for namespace, name, account, audiences, email in [
        ("shop", "gcp-fleet", "gcp-fleet", fleet(), None),
        ("shop", "gcp-impersonation", "gcp-impersonation", fleet(), REPORTER),
        ("shop", "gcp-own-file", "gcp-own-file", fleet(), None),
        ("shop", "gcp-plain", "gcp-plain", PLAIN, None),
        ("shop", "gcp-metadata", "gcp-metadata", fleet(), REPORTER),
        ("shop", "multi-cloud", "multi-cloud", fleet(), None),
        ("finance-eu", "gcp-team-pool", "ledger", TEAM, None),
    ]:
        clouds.trust_google(*audiences, subject(namespace, account), email)
        who = email or subject(namespace, account)
        expected += [(namespace, name, program, who) for program in ["google-python", "google-node"]]
    for program in ["google-python-id", "google-node-id"]:
        expected.append(("shop", "gcp-metadata", program, f"{REPORTER} for {AUDIENCE}"))
    return expected
