"""The shapes of the providers' tokens.

Most prefixes, alphabets and lengths are facts taken from the rules of Gitleaks 8.30
(https://github.com/gitleaks/gitleaks, MIT licence); the rest come from the providers. Lengths here
are lower bounds, since providers lengthen their tokens without notice.
"""

from typing import NamedTuple


class Shape(NamedTuple):
    prefixes: str
    """Literal text, with spaces between the alternatives."""
    body: str
    """An RE2 pattern for what follows."""
    lead: str = ""
    """One for what comes first, in a token whose fixed part is in its middle."""


_ALNUM, _HEX, _URL, _BASE64 = "[A-Za-z0-9]", "[0-9a-fA-F]", r"[\w-]", "[A-Za-z0-9+/]"
_DOTTED = r"(?:\.[\w-]+)*"

SHAPES = (
    Shape(
        "hh1_ hhc1_ hhs1_", f"{_HEX}{{12}}_{_HEX}{{16,}}"
    ),  # Our bearer tokens, and our signing key.
    Shape("PRIVATE+KEY+", rf"[^\s+]+\+{_HEX}{{8}}\+{_BASE64}{{16,}}=*"),
    # Code hosts and package registries
    Shape("ghp_ gho_ ghu_ ghr_ ghs_", f"{_ALNUM}{{20,}}"),
    Shape("ghs_", rf"\w+_eyJ{_URL}+{_DOTTED}"),
    Shape("github_pat_", r"\w{22,}"),
    Shape(
        "glpat- gloas- gldt- glrt- glrtr- glcbt- glptt- glft- glimt- glagent- glwt- glsoat- "
        "glffct- GR1348941",
        f"{_URL}{{20,}}{_DOTTED}",
    ),
    Shape("ATATT3 ATCTT3", r"[\w=-]{40,}"),  # Atlassian
    Shape("npm_ rubygems_ CLOJARS_ AKCp cmVmdGtu", f"{_ALNUM}{{34,}}"),  # The last two: JFrog
    Shape("pypi-AgE dckr_pat_ dckr_oat_", f"{_URL}{{20,}}"),
    Shape("sgp_ CCIPAT_ bkua_ sqp_ squ_ sqa_", r"\w{40,}"),  # Sourcegraph, CI services, Sonar
    # Clouds
    Shape("AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}\b"),
    Shape("ABSK bedrock-api-key-", f"{_BASE64}{{60,}}=*"),
    Shape("AIza", f"{_URL}{{35,}}"),
    Shape("ya29. GOCSPX-", r"[\w.-]{19,}[\w-]"),
    Shape("AQ. 1//0", f"{_URL}{{30,}}"),  # Google's newer API keys, and its refresh tokens
    Shape("Q~", r"[\w~.-]{31,}", lead=r"[\w~.-]{3}\d"),  # Microsoft Entra
    Shape("JQQJ99", f"{_ALNUM}{{18,}}=*", lead=f"{_ALNUM}{{52}}"),  # Azure
    Shape("LTAI", f"{_ALNUM}{{20,}}"),  # Alibaba
    Shape("dop_v1_ doo_v1_ dor_v1_", f"{_HEX}{{64,}}"),  # DigitalOcean
    Shape("HRKU- fo1_ nfp_ sha256~", f"{_URL}{{36,}}"),  # Heroku, Fly.io, Netlify, OpenShift
    Shape("fm1a_ fm1r_ fm2_", f"{_BASE64}{{100,}}=*"),  # Fly.io
    Shape("dapi", rf"{_HEX}{{32,}}(?:-\d)?"),  # Databricks
    Shape("pscale_tkn_ pscale_pw_ pscale_oauth_", rf"[\w=-]{{32,}}{_DOTTED}"),
    Shape("sbp_ pul-", f"{_HEX}{{40,}}"),  # Supabase, Pulumi
    Shape("sb_secret_ tskey-", f"{_URL}{{24,}}"),  # Supabase, Tailscale
    Shape(".atlasv1.", r"[\w=-]{60,}", lead=f"{_ALNUM}{{14}}"),  # Terraform
    # Models
    Shape("sk-ant- sk-proj- sk-svcacct- sk-admin- sk-None- sk-or-v1-", f"{_URL}{{20,}}"),
    Shape("sk-", f"{_ALNUM}{{20,}}{_URL}*"),
    Shape("hf_ api_org_ r8_", f"{_ALNUM}{{34,}}"),  # Hugging Face, Replicate
    Shape("gsk_ pplx- xai-", f"{_ALNUM}{{48,}}"),  # Groq, Perplexity, xAI
    Shape("lsv2_pt_ lsv2_sk_ pcsk_ nvapi-", f"{_URL}{{40,}}"),  # LangSmith, Pinecone, NVIDIA
    # Messages
    Shape(
        "xoxa- xoxb- xoxc- xoxe- xoxo- xoxp- xoxr- xoxs- xapp- xoxe.xoxb- xoxe.xoxp-",
        rf"\d{_URL}{{9,}}",
    ),
    Shape(
        "hooks.slack.com/services/ hooks.slack.com/workflows/ hooks.slack.com/triggers/ "
        "discord.com/api/webhooks/ discordapp.com/api/webhooks/",
        r"[\w/-]{20,}",
    ),
    Shape(":AA", f"{_URL}{{32,}}", lead=r"(?:bot)?\d{8,}"),  # Telegram
    Shape("SG.", rf"{_URL}{{20,}}\.{_URL}{{20,}}"),  # SendGrid
    Shape("SK", rf"{_HEX}{{32}}\b"),  # Twilio
    Shape("xkeysib- xsmtpsib-", f"{_URL}{{64,}}"),  # Brevo
    # Payments and shops
    Shape("sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_", f"{_ALNUM}{{16,}}"),
    Shape("whsec_", f"{_BASE64}{{16,}}=*"),
    Shape("sq0atp- sq0csp-", f"{_URL}{{22,}}"),  # Square
    Shape("shpat_ shpca_ shppa_ shpss_ shippo_live_ shippo_test_", f"{_HEX}{{32,}}"),
    Shape("EZAK EZTK", f"{_ALNUM}{{54,}}"),  # EasyPost
    # Stores of secrets
    Shape("hvs. hvb. hvr.", f"{_URL}{{24,}}"),  # Vault
    Shape("dp.pt. dp.st. dp.sa. dp.ct.", rf"(?:{_URL}+\.)?{_ALNUM}{{40,}}"),  # Doppler
    Shape("ops_eyJ", r"[\w+/-]{100,}=*"),  # 1Password
    Shape("AGE-SECRET-KEY-1", "[A-Z0-9]{20,}"),
    # Monitoring and other services
    Shape("glc_ sntrys_ eyJrIjoi", r"[\w+/=]{32,}"),  # Grafana, Sentry
    Shape("glsa_ sntryu_", r"\w{40,}"),
    Shape("dt0c01.", rf"{_ALNUM}{{24}}\.{_ALNUM}{{64,}}"),  # Dynatrace
    Shape("NRAK- NRII-", f"{_URL}{{27,}}"),  # New Relic
    Shape("lin_api_ ntn_ pnu_", f"{_ALNUM}{{36,}}"),  # Linear, Notion, Prefect
    Shape("PMAK- figd_", f"{_URL}{{40,}}"),  # Postman, Figma
    Shape("pat", rf"{_ALNUM}{{14}}\.{_HEX}{{64,}}"),  # Airtable
    Shape("EAAM EAAC", f"{_ALNUM}{{100,}}"),  # Meta
    # A JWT; and a PEM private key in base64, as Kubernetes keeps one.
    Shape("eyJ", rf"{_URL}{{8,}}\.eyJ{_URL}{{4,}}\.{_URL}*"),
    Shape("LS0tLS1CRUdJTiB", f"(?:SU0EgUFJJVk|QUklWQVRF|FQyBQUklW|PUEVOU1NI){_BASE64}{{16,}}=*"),
)


def literal(text: str) -> str:
    return text.replace(".", r"\.").replace("+", r"\+")
