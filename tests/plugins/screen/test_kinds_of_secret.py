"""Each kind of secret goes whole, wherever it stands, and what only looks like one stays."""

import base64
import itertools
import json
import random
import runpy
import string
import textwrap
from pathlib import Path

import pytest

from hookhost import Result, Tool
from hookhost.testing import make_host
from hookhost_audit._formats import Signer
from hookhost_screen import Screen

RANDOM = random.Random(5)
TOKEN = "".join(RANDOM.choices(string.ascii_letters + string.digits, k=32))
PASSWORD = "Xk9" + "vQ2mz7Lp"
BEGIN, END = (f"-----{word} PRIVATE KEY-----" for word in ("BEGIN", "END"))
KEY = textwrap.wrap(base64.b64encode(RANDOM.randbytes(200)).decode(), 64)

# `§` stands for a random token, and `¶` for a password.
SECRET = r"""
Authorization = "Bearer §"
{"name": "Authorization", "value": "Bearer §"}
{"value": "Bearer §", "name": "Authorization"}
ApiKey §
Authorization: §
headers["Proxy-Authorization"] = "Basic §"
Cookie: theme=dark; sessionid=§; a=b
x-api-key: §
aws_secret_access_key  = §
DB_PASSWORD=¶
DB_PASSWORD='¶'
DB_PASS = ¶
PGPASSWORD=¶ psql -h db
docker run -e MYSQL_ROOT_PASSWORD=¶ mysql
.env:3:STRIPE_KEY=§
POSTGRES_PASSWORD: ¶
password: ¶ # production
spring.datasource.password=¶
Server=db;User Id=sa;Password=¶;Encrypt=true
jdbc:postgresql://db/main?user=app&password=¶&ssl=true
https://§@example.com/a/b.git
mongodb+srv://app:¶@a.example.com,b.example.com/main
web,postgres://app:¶@db.example.com,ann@example.com
app:¶@tcp(db:3306)/main
//registry.example.com/:_authToken=§
machine example.com login app password ¶
ENV API_KEY §
mysql -u root -p¶ main
curl -u app:¶ https://example.com
login --token §
sshpass -p '¶' ssh -p 2222 db
redis-cli -h cache -a ¶ ping
docker login -u app -p ¶ example.com
requirepass ¶
redis-server --requirepass "¶"
CREATE USER app WITH PASSWORD '¶';
CREATE USER app IDENTIFIED BY '¶';
define('DB_PASSWORD', '¶');
'password' => '¶',
password: str = "¶"
os.environ["API_KEY"] = "§"
<add key="Password" value="¶" />
secret_key_base: §
JWT_SECRET_V2=§
GITHUB_TOKEN_CI=§
password_confirmation: ¶
DB_PASSWORD ?= ¶
const dbPassword string = "¶"
secret: process.env.JWT_SECRET || "§",
os.getenv("API_KEY") or "§"
set -gx DB_PASSWORD ¶
aws configure set aws_secret_access_key §
npm config set //registry.example.com/:_authToken §
db.example.com:5432:*:app:¶
get(url, auth=("app", "§"))
HTTPBasicAuth(user, '§')
""".strip().splitlines()
ORDINARY = r"""
web,https://intranet.example.com:8443,active,ann@example.com
https://example.com:8443;active;ann@example.com
https://example.com,12:30,ann@example.com
f"postgres://{user}:{password}@{host}"
postgres://%s:%s@%s and postgres://$USER:$PASS@db and postgres://${U}:${P}@db
postgres://user:password@db and postgres://<user>:<password>@db and postgres://app:****@db
Authorization: Bearer YOUR_TOKEN_HERE
Authorization: Bearer $GITHUB_TOKEN
Authorization: Bearer access_token
Authorization: Basic authentication is used
how-to-ask-proj-managers-for-better-estimates
sk-proj-your-key-goes-right-here and sk-ant-api03-xxxxxxxxxxxxxxxxxxxxxxxx
password = get_password()
password = str(password)
password=user.password
self.password = password2
token: str
clientSecret: SensitiveString2048;
DB_PASSWORD: SecretStr
DB_PASSWORD = os.environ["DB_PASSWORD"]
DB_PASSWORD=${DB_PASSWORD}
DB_PASSWORD="$(cat /run/secrets/db)"
DB_PASSWORD=`cat password.txt`
DB_PASSWORD=changeme
DB_PASSWORD=your_password_here
DB_PASSWORD_FILE=/run/secrets/db
RESET_PASSWORD = "reset_password"
GITHUB_TOKEN: ${{ secrets.GITHUB_TOKEN }}
MAX_TOKENS=4096
OLDPWD=/Users/Me/Src2
"nextPageToken": "§"
"registry-auth-token": "5.0.3-beta.1"
"password": "Enter your password"
--- PASS: TestParse/2 (0.00s)
--- PASS: TestParse2Things
verdaccio-htpasswd: 11.0.0-6-next.41
PlainAuth("", "user", "pass", "smtp2.example.com")
secret: my-tls-cert-2024
arn:aws:secretsmanager:eu-west-1:123456789012:secret:MySecret1-a1b2c3
password = "[redacted]"
secret: Uint8Array
sshpass -p "$PASSWORD" ssh db
docker login example.com && docker run -p 8080:80 web
Set the requirepass option
password: string
password: required
password: invalid
password: passwort
password: Kennwort
password: changeme
password: db-password
password: hashword,
password: must be longer
update_password: always
passwd: files
secret: inherit
    password = content
the password: forgotten
uses: docker://alpine:3.19@sha256:a0a9a4d296e948c5a0b1e5bb93e6d63111541f7a139d6f67edf17de7d6f61188
PARTITION_KEY=2024-01-15T10:00:00Z
S3_KEY=uploads/2024/01/a8f3c2d1.png
Then set DB_PASSWORD before you start, or set API_KEY accordingly.
process.env.DB_PASSWORD || "unset"
127.0.0.1:5432:5432 and db.py:5432:12:error:unused
get(url, auth=("user", "pass"))
""".strip().splitlines()
ORDINARY += ["login({\n  password: typed\n})", "connect(\npassword=typed\n)"]
# `¶` stands for a plain word.
WORD = """
password: ¶
  - password: ¶ # production
    db_password: "¶"
password = ¶
password='¶'
spring.datasource.password=¶
my.cnf:3:password=¶
     3\tpassword = ¶
+  keyPassphrase: ¶
""".strip().splitlines()


def filled(template, token=TOKEN, password=PASSWORD):
    return template.replace("§", token).replace("¶", password)


@pytest.fixture
async def through():
    waiting = []
    async with make_host(Screen, Tool("get", lambda arguments, call: waiting.pop())) as host:

        async def call(value):
            waiting.append(value)
            return await host.call("get")

        yield call


@pytest.mark.parametrize(
    "wrap",
    [
        "a=1\n{}\nb=2\n".format,
        "a=1\r\n{}\r\n".format,
        lambda line: json.dumps({"output": f"a=1\n{line}\n"}),
        lambda line: f"{'word ' * 500}\n{line}\n{'word ' * 500}",
    ],
    ids=["lines", "CRLF", "JSON", "long lines"],
)
async def test_only_the_secret_goes(through, wrap):
    for template in SECRET:
        wanted = wrap(filled(template, "[redacted]", "[redacted]"))
        assert (await through(wrap(filled(template)))).text == wanted
    for template, word in itertools.product(WORD, ["swordfish", "secret", "correct-horse"]):
        wanted = wrap(filled(template, password="[redacted]"))
        assert (await through(wrap(filled(template, password=word)))).text == wanted
    for text in map(wrap, map(filled, ORDINARY)):
        assert (await through(text)).text == text


@pytest.mark.parametrize(
    "between", [" ", "\n", "\n\n\n", " word" * 30, " word" * 300, "\nword" * 300]
)
async def test_every_secret_of_many_goes(through, between):
    template = f'password="¶" {between} token="§" {between} redis://:¶@cache {between} ' * 40
    assert (await through(filled(template))).text == filled(template, "[redacted]", "[redacted]")


@pytest.mark.parametrize(
    "template",
    [
        "\x1b[1m\x1b[31mDB_PASSWORD\x1b[0m=¶\n",  # ripgrep
        '\x1b[34;1m"password"\x1b[0m\x1b[1;39m: \x1b[0m\x1b[0;32m"¶"\x1b[0m\n',  # jq
    ],
)
async def test_colours_do_not_hide_a_secret(through, template):
    assert (await through(filled(template))).text == filled(template, password="[redacted]")


async def test_every_provider_in_several_places(through):
    made_up = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/redaction_secrets.py"))
    cases = list(made_up["cases"](rounds=1, seed=1))
    for kind, place, value, secret in cases[::4] + cases[-24:]:  # The last are private keys.
        shown = json.dumps((await through(value)).to_json())
        assert not any(secret[n : n + 8] in shown for n in range(len(secret) - 7)), (kind, place)


async def test_our_own_signing_key_goes_and_its_public_half_stays(through):
    signer = Signer("example.com/log")
    text = (await through(f"{signer.text}\n{signer.verifier.text}")).text
    assert text == f"[redacted]\n{signer.verifier.text}"


@pytest.mark.parametrize(
    "layout",
    [
        lambda lines: {"lines": lines},
        lambda lines: {"hits": [{"file": "id.pem", "text": line} for line in lines]},
        lambda lines: {"lines": dict(zip("abcdefgh", lines, strict=False))},
        lambda lines: "\n".join(f"/srv/App/Keys2/id.pem-{n}-{x}" for n, x in enumerate(lines)),
        lambda lines: "\n".join(f"+# {line}" for line in lines),
        lambda lines: " ".join(lines),
    ],
)
@pytest.mark.parametrize("lines", [[BEGIN, *KEY, END], [BEGIN, *KEY[:3]], [*KEY[1:], END]])
async def test_a_private_key_goes_from_every_copy_in_any_layout(through, layout, lines):
    host = make_host(Screen)
    for line in lines:  # Each is harmless alone, which must not be held in its favour later.
        assert await host.redact(line) == line
    copies = [await host.redact(layout(lines)), (await through(layout(lines))).to_json()]
    copies.append((await through(Result(lines))).to_json())
    assert [line for line in KEY if line[:10] in json.dumps(copies)] == []


async def test_the_lines_of_a_key_may_be_far_apart(through):
    text = "".join(f"{'detail ' * 100}{line}\n" for line in [BEGIN, *KEY, END])
    assert (await through(text)).text == f"{'detail ' * 100}[redacted]\n" * (len(KEY) + 2)


async def test_a_grep_of_a_key_keeps_its_prefixes(through):
    text = (await through("".join(f"id.pem:{line}\n" for line in [BEGIN, *KEY, END]))).text
    assert text == "id.pem:[redacted]\n" * (len(KEY) + 2)


async def test_the_key_in_a_kubeconfig_goes_and_its_certificate_stays(through):
    data = base64.b64encode(random.Random(3).randbytes(2400)).decode()
    config = f"    client-certificate-data: {data}\n    client-key-data: §\n"
    assert (await through(filled(config, data))).text == filled(config, "[redacted]")


async def test_code_between_armour_constants_stays(through):
    code = f'HEAD = "{BEGIN}"\ndef parsePkcs8PrivateKeyFromPem(): return "{TOKEN}"\nFOOT = "{END}"'
    assert (await through(code)).text == code


async def test_images_in_data_urls_stay(through):
    rng = random.Random(2)
    for prefix in ["", "AIza", "/AIza", "+ABSK", "AKIA", "EAAC", "/eyJ"] * 20:
        start, rest = (base64.b64encode(rng.randbytes(6000)).decode() for _ in range(2))
        page = f'<img alt="token: x" src="data:image/png;base64,{start}{prefix}{rest}">'
        assert (await through(page)).text == page


async def test_data_is_cleaned_by_its_names(through):
    def data(token, password):
        return {
            "env": [{"name": "DB_PASSWORD", "value": password}, {"name": "PORT", "value": TOKEN}],
            "headers": [["Authorization", f"Bearer {token}"], {"x-api-key": token}],
            "argv": ["login", "--password", password, "--verbose"],
            "nextPageToken": TOKEN,
            "digests": {"src/auth": TOKEN},
            "moved": ["config/top-secret", "Backup2"],
            "password": {"type": "string"},
        }

    result = await through(data(TOKEN, PASSWORD))
    assert json.loads(result.text) == result.structured_content == data("[redacted]", "[redacted]")


async def test_the_colours_of_grep_do_not_hide_a_secret(through):
    line = "\x1b[01;31m\x1b[KDB_PASS\x1b[m\x1b[KWORD={}\n"
    assert (await through(line.format(PASSWORD))).text == line.format("[redacted]")


@pytest.mark.parametrize(
    "piece", ["token=", "-eyJa.eyJ", "://a:", "curl -u ", "ghs_a_", BEGIN, END]
)
async def test_repetitive_text_finishes(through, piece):
    assert not (await through("password=\n" + piece * (200_000 // len(piece)))).is_error
