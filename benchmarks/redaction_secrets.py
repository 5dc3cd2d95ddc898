"""Made-up secrets for redaction.py, and the places where people put them.

The shapes are written out here from the providers' formats, not derived from the screen's table.
"""

import base64
import json
import random
import re
import string
import textwrap

_ALNUM = string.ascii_letters + string.digits
_ALPHABETS = {
    "a": _ALNUM,
    "l": string.ascii_letters,
    "u": _ALNUM + "_-",
    "b": _ALNUM + "+/",
    "h": "0123456789abcdef",
    "d": string.digits,
    "C": string.ascii_uppercase + "234567",
    "p": _ALNUM + "!#%*+-.^_~",
}
# `<a36>` stands for 36 characters of the alphabet `a`.
TOKENS = {
    "hookhost token": "hh1_<h12>_<h64>",
    "hookhost signing key": "PRIVATE+KEY+hookhost/<h16>+<h8>+A<b43>",
    "GitHub classic": "ghp_<a36>",
    "GitHub OAuth": "gho_<a36>",
    "GitHub installation": "ghs_<d7>_eyJ<u33>.eyJ<u380>.<u86>",
    "GitHub fine-grained": "github_pat_<a22>_<a59>",
    "GitLab": "glpat-<u20>",
    "GitLab routable": "glpat-<u43>.01.<h9>",
    "GitLab agent": "glagent-<u50>",
    "GitLab runner": "glrt-<u20>",
    "GitLab job": "glcbt-<d2>_<u20>",
    "Atlassian": "ATATT3<u177>=<h8>",
    "npm": "npm_<a36>",
    "PyPI": "pypi-AgEIcHlwaS5vcmc<u150>",
    "RubyGems": "rubygems_<h48>",
    "Docker Hub": "dckr_pat_<u27>",
    "AWS key id": "AKIA<C16>",
    "AWS Bedrock": "ABSK<b127>=",
    "Google API": "AIza<u35>",
    "Google auth key": "AQ.Ab<u48>",
    "Google access": "ya29.<u160>",
    "Google client": "GOCSPX-<u28>",
    "Microsoft Entra": "<a3>8Q~<u34>",
    "DigitalOcean": "dop_v1_<h64>",
    "Heroku": "HRKU-AA<u58>",
    "Databricks": "dapi<h32>",
    "Terraform": "<a14>.atlasv1.<a67>",
    "OpenAI project": "sk-proj-<u74>T3BlbkFJ<u74>",
    "OpenAI admin": "sk-admin-<u58>T3BlbkFJ<u58>",
    "OpenAI legacy": "sk-<a20>T3BlbkFJ<a20>",
    "Anthropic": "sk-ant-api03-<u93>AA",
    "Anthropic admin": "sk-ant-admin01-<u93>AA",
    "Hugging Face": "hf_<l34>",
    "Perplexity": "pplx-<a48>",
    "Slack bot": "xoxb-<d12>-<d13>-<a24>",
    "Slack app": "xapp-1-A<C10>-<d13>-<h64>",
    "Telegram": "<d10>:AA<u33>",
    "SendGrid": "SG.<u22>.<u43>",
    "Twilio": "SK<h32>",
    "Stripe": "sk_live_<a99>",
    "Stripe webhook": "whsec_<a32>",
    "Shopify": "shpat_<h32>",
    "Square": "sq0atp-<u22>",
    "Vault": "hvs.<u95>",
    "Doppler": "dp.pt.<a43>",
    "age": "AGE-SECRET-KEY-1<C58>",
    "Grafana": "glsa_<a32>_<h8>",
    "Sentry": "sntryu_<h64>",
    "Linear": "lin_api_<a40>",
    "Notion": "ntn_<d11><a35>",
    "Postman": "PMAK-<h24>-<h34>",
    "Airtable": "pat<a14>.<h64>",
    "JWT": "eyJ<u33>.eyJ<u71>.<u43>",
}
# With no shape of their own, these are known only by a name or by their place.
NAMED = {
    "AWS secret key": ("aws_secret_access_key", "<b40>"),
    "Azure storage key": ("account_key", "<b86>=="),
    "hex API key": ("api_key", "<h32>"),
    "UUID token": ("auth_token", "<h8>-<h4>-<h4>-<h4>-<h12>"),
    "client secret": ("client_secret", "<u32>"),
    "generated password": ("db_password", "<a16>"),
    "password with signs": ("smtp_password", "<p20>"),
    "chosen password": ("admin_password", "Winter<d4>!"),
}
PLACES = {
    "env file": "DEBUG=1\n{NAME}={secret}\nPORT=8080\n",
    "shell": 'export {NAME}="{secret}"\n',
    "ini": "[default]\n{name}  = {secret}\nregion = eu-west-1\n",
    "YAML": "service:\n  {name}: {secret}\n  retries: 3\n",
    "Kubernetes": "env:\n  - name: {NAME}\n    value: '{secret}'\n",
    "JSON": '{{"user": "app", "{camel}": "{secret}"}}',
    "XML": "<server><{camel}>{secret}</{camel}></server>",
    "Python": 'client = Client(host, {name}="{secret}")\n',
    "JavaScript": "const {camel} = '{secret}';\n",
    "Go": '\t{camel} := "{secret}"\n',
    "option": "deploy --{dashed}={secret} --verbose\n",
    "header": "> GET / HTTP/1.1\r\n> X-{dashed}: {secret}\r\n> Accept: */*\r\n",
    "query": "GET https://api.example.com/v1?{name}={secret}&page=2\n",
}
TOKEN_PLACES = {
    "bearer": 'curl -H "Authorization: Bearer {secret}" https://example.com',
    "HAR": '{{"name": "Authorization", "value": "ApiKey {secret}"}}',
}
ANY_PLACES = {"prose": "I tried {secret} and got a 401.", "CSV": "7,deploy,{secret},active\n"}


def cases(rounds: int, seed: int):
    """Each is the secret's kind, its place, the value for a tool to return, and the secret."""
    rng = random.Random(seed)

    def make(shape: str) -> str:
        return re.sub(
            r"<(\w)(\d+)>", lambda m: "".join(rng.choices(_ALPHABETS[m[1]], k=int(m[2]))), shape
        )

    kinds = {kind: ("setting", shape) for kind, shape in TOKENS.items()} | NAMED
    for _ in range(rounds):
        for kind, (name, shape) in kinds.items():
            camel = re.sub("_(.)", lambda m: m[1].upper(), name)
            names = {"name": name, "NAME": name.upper(), "camel": camel}
            names["dashed"] = name.replace("_", "-")
            places = PLACES | (ANY_PLACES if kind in TOKENS else {})
            places |= {} if "password" in kind else TOKEN_PLACES
            if "/" not in shape and "<b" not in shape:
                places["URL"] = "DATABASE_URL=postgres://app:{secret}@db.example.com:5432/main"
            for place, template in places.items():
                secret = make(shape)
                yield kind, place, template.format(secret=secret, **names), secret
            secret = make(shape)
            yield kind, "structured", {"items": [{"id": 1, camel: secret}]}, secret
            secret = make(shape)
            yield kind, "quoted JSON", json.dumps(json.dumps({name: secret, "n": 1})), secret
        for label in ("RSA ", "EC ", "OPENSSH ", ""):
            body = base64.b64encode(rng.randbytes(rng.randrange(100, 1300))).decode()
            begin, end = (f"-----{word} {label}PRIVATE KEY-----" for word in ("BEGIN", "END"))
            lines = [begin, *textwrap.wrap(body, 70 if label == "OPENSSH " else 64), end]
            for place, value in {
                "file": "\n".join(lines),
                "JSON": json.dumps({"private_key": "\n".join(lines)}),
                "lines": {"lines": lines},
                "grep": "\n".join(f"deploy/id.pem:{n}:{line}" for n, line in enumerate(lines)),
                "code": " +\n".join(f'    "{line}\\n"' for line in lines),
                "its end": "\n".join(lines[2:]),
            }.items():
                yield "private key", place, value, body
