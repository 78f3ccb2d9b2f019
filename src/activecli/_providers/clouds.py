"""The variables and the hosts of the clouds through which several CLIs can reach a model."""

from __future__ import annotations

from collections.abc import Mapping

AWS = (
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"),
)
GOOGLE = "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*", "GCLOUD_PROJECT", "GCP_PROJECT"
AZURE = "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "AZURE_TENANT_ID"
GOOGLE_LOGIN = "https://oauth2.googleapis.com"
AZURE_LOGIN = "https://login.microsoftonline.com"


def aws_region(environ: Mapping[str, str]) -> str:
    return environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION") or "us-east-1"


def aws_login(region: str) -> str:
    return f"https://sts.{region}.amazonaws.com"


def bedrock(*regions: str) -> list[str]:
    return [f"https://{name}.{region}.amazonaws.com" for region in regions for name in ("bedrock-runtime", "bedrock")]


def mantle(region: str) -> str:
    return f"https://bedrock-mantle.{region}.api.aws"


def foundry(resource: str) -> str:
    return f"https://{resource}.services.ai.azure.com"


def vertex(*regions: str) -> list[str]:
    wide = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    return [f"https://{wide.get(region, f'{region}-aiplatform')}.googleapis.com" for region in regions]
